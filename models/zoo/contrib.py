"""Write test folders whose models and expected outputs come from ONNX Runtime's own tools.

    python contrib.py OUT_DIR

There is one folder for each case of operators.py and control.py, and for a small convolutional
network and a small transformer as the optimiser fuses them and as the quantiser writes them in each
spelling.
"""

import json
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import control
import numpy as np
import onnx
import onnxruntime as ort
import operators
from onnx import helper, numpy_helper
from onnxruntime import quantization
from operators import Case, Feed, normal

Level = ort.GraphOptimizationLevel

# A last-bit difference can flip an 8-bit rounding, which moves every later layer by a step or two.
QUANTISED_SHARE = 0.02


class Network:
    """A graph under construction, with one float input named `x`."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add(self, op: str, *operands: str | np.ndarray, **attributes: Any) -> str:
        result = f"{op.lower()}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        self.nodes.append(helper.make_node(op, names, [result], result, **attributes))
        return result

    def constant(self, value: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(value, f"w{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x: str, *shape: int, **attributes: Any) -> str:
        weights = normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)
        return self.add(
            "Conv", x, weights, normal(shape[0]), pads=[shape[2] // 2] * 4, **attributes
        )

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.add("MatMul", x, normal(inputs, outputs) / np.float32(inputs**0.5))
        return self.add("Add", product, normal(outputs))

    def finish(self, name: str, dims: list[str | int], shapes: list[tuple[int, ...]]) -> Case:
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, dims)
        y = helper.make_tensor_value_info(self.nodes[-1].name, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, name, [x], [y], self.constants)
        model = helper.make_model(graph, opset_imports=operators.OPSETS[:1], ir_version=10)
        feeds = [{"x": normal(*shape)} for shape in shapes]
        return Case(name, onnx.shape_inference.infer_shapes(model), feeds)


def convolutional() -> Case:
    net = Network()
    stem = net.add("Relu", net.conv("x", 16, 3, 3, 3))
    x = net.add("LeakyRelu", net.conv(stem, 16, 1, 3, 3, group=16), alpha=0.1)
    gate = net.add("Sigmoid", net.conv(net.add("GlobalAveragePool", x), 16, 16, 1, 1))
    x = net.add("Add", net.conv(net.add("Mul", x, gate), 16, 16, 1, 1), stem)
    pools = [
        net.add(op, x, kernel_shape=[2, 2], strides=[2, 2]) for op in ("MaxPool", "AveragePool")
    ]
    x = net.add("Relu", net.conv(net.add("Concat", *pools, axis=1), 8, 32, 3, 3, strides=[2, 2]))
    net.add("Gemm", net.add("Flatten", x), normal(10, 72), normal(10), transB=1)
    return net.finish("cnn", ["batch", 3, 12, 12], [(1, 3, 12, 12), (3, 3, 12, 12)])


def transformer() -> Case:
    net = Network()

    def heads(order: list[int]) -> str:
        split = net.add("Reshape", net.dense("x", 32, 32), np.array([0, 0, 4, 8]))
        return net.add("Transpose", split, perm=order)

    def scalar(value: float) -> np.ndarray:
        return np.array(value, np.float32)

    def residual(x: str, skip: str) -> str:
        return net.add("LayerNormalization", net.add("Add", x, skip), normal(32), normal(32))

    scores = net.add("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]))
    weights = net.add("Softmax", net.add("Div", scores, scalar(8**0.5)))
    mixed = net.add("Transpose", net.add("MatMul", weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = residual(net.dense(net.add("Reshape", mixed, np.array([0, 0, 32])), 32, 32), "x")
    wide = net.dense(x, 32, 64)
    gate = net.add("Add", net.add("Erf", net.add("Div", wide, scalar(2**0.5))), scalar(1))
    residual(net.dense(net.add("Mul", net.add("Mul", wide, gate), scalar(0.5)), 64, 32), x)
    return net.finish("transformer", ["batch", "length", 32], [(1, 7, 32), (2, 19, 32)])


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def session(
    model: onnx.ModelProto, level: ort.GraphOptimizationLevel, save: Path | None = None
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    # Threads would split a quantised LSTM's batch, and each part would get its own scale.
    options.intra_op_num_threads = 1
    options.graph_optimization_level = level
    options.optimized_model_filepath = str(save or "")
    return ort.InferenceSession(model.SerializeToString(), options)


def rewritten(case: Case, scratch: Path) -> Iterator[Case]:
    """`case` in float and in each quantised spelling, before and after the optimiser."""
    source, target = scratch / "source.onnx", scratch / "target.onnx"
    onnx.save(case.model, source)
    spellings = {"float": case.model}
    quantization.quantize_dynamic(source, target, ["MatMul"], per_channel=True, reduce_range=True)
    spellings["dynamic_signed"] = onnx.load(target)
    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)
    spellings["dynamic_unsigned"] = onnx.load(target)
    forms = {"qdq": quantization.QuantFormat.QDQ, "qlinear": quantization.QuantFormat.QOperator}
    for name, form in forms.items():
        quantization.quantize_static(
            source,
            target,
            Calibration(case.feeds),
            form,
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
        )
        spellings[name] = onnx.load(target)
    for name, model in spellings.items():
        share = case.share if name == "float" else QUANTISED_SHARE
        yield Case(f"{case.name}_{name}", model, case.feeds, share)
        session(model, Level.ORT_ENABLE_EXTENDED, save=target)
        yield Case(f"{case.name}_{name}_optimised", onnx.load(target), case.feeds, share)


def write(case: Case, root: Path) -> None:
    folder = root / case.name
    shutil.rmtree(folder, ignore_errors=True)
    reference = session(case.model, Level.ORT_DISABLE_ALL)
    largest = 0.0
    for index, feed in enumerate(case.feeds):
        data = folder / f"test_data_set_{index}"
        data.mkdir(parents=True)
        results = reference.run(None, feed)
        outputs = {
            port.name: value for port, value in zip(case.model.graph.output, results, strict=True)
        }
        for role, tensors in ("input", feed), ("output", outputs):
            for position, (name, value) in enumerate(tensors.items()):
                onnx.save_tensor(
                    numpy_helper.from_array(value, name), data / f"{role}_{position}.pb"
                )
        largest = max([largest, *(np.abs(y).max() for y in results if y.dtype == np.float32)])
    for port, value in zip(case.model.graph.output, results, strict=True):
        port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    onnx.save(case.model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": 0, "atol": case.share * float(largest)}))


def main(root: Path) -> None:
    logging.disable(logging.WARNING)  # The quantiser recommends its preprocessing at every call.
    ort.set_default_logger_severity(3)
    with tempfile.TemporaryDirectory() as scratch:
        networks = (rewritten(build(), Path(scratch)) for build in (convolutional, transformer))
        for case in chain(operators.cases(), control.cases(), chain.from_iterable(networks)):
            write(case, root)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
