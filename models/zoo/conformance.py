"""Write ONNX's own operator tests, which the `onnx` package generates but no longer ships as files.

    python conformance.py OUT_DIR

Each case becomes OUT_DIR/NAME/{model.onnx, data.json, test_data_set_N/{input,output}_K.pb};
data.json holds the case's own rtol and atol.
"""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

TO_PROTO: dict[str | None, Callable[[Any, str], Any]] = {
    "tensor_type": numpy_helper.from_array,
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
    "map_type": numpy_helper.from_dict,
}


def serialise(value: Any, declared: onnx.ValueInfoProto) -> bytes:
    if not isinstance(value, onnx.TensorProto):
        value = TO_PROTO[declared.type.WhichOneof("value")](value, declared.name)
    return bytes(value.SerializeToString())


def main(root: Path) -> None:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    for case in cases:
        assert case.model is not None and case.data_sets is not None
        folder = root / case.name
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model, folder / "model.onnx")
        (folder / "data.json").write_text(json.dumps({"rtol": case.rtol, "atol": case.atol}))
        graph = case.model.graph
        for index, (inputs, outputs) in enumerate(case.data_sets):
            data = folder / f"test_data_set_{index}"
            data.mkdir(exist_ok=True)
            for role, values, declared in (
                ("input", inputs, graph.input),
                ("output", outputs, graph.output),
            ):
                for position, pair in enumerate(zip(values, declared, strict=False)):
                    (data / f"{role}_{position}.pb").write_bytes(serialise(*pair))
    print(f"{len(cases)} cases")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
