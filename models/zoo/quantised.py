"""Write test folders that are made from the suite's models by way of ONNX Runtime.

    python quantised.py SUITE_DIR OUT_DIR

`smollm2_q4` is smollm2 with its weights in 4 bits. `minilm_int8_products` holds each integer product
of minilm_int8, fed what ONNX Runtime feeds it. Its outputs are integers, and so must be equal.
"""

import shutil
import sys
from pathlib import Path

import onnx
from contrib import Level, session, write
from export import feeds, write_data_sets
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from operators import Case


def four_bits(source: Path, folder: Path) -> None:
    quantiser = MatMulNBitsQuantizer(onnx.load(source / "model.onnx"), block_size=32)
    quantiser.process()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    onnx.save(quantiser.model.model, folder / "model.onnx")
    write_data_sets(folder, feeds(source))


def products(source: Path) -> Case:
    model = onnx.load(source / "model.onnx")
    nodes = [node for node in model.graph.node if node.op_type == "MatMulInteger"]
    operands = {name for node in nodes for name in node.input}
    weights = [tensor for tensor in model.graph.initializer if tensor.name in operands]
    fed = sorted(operands - {tensor.name for tensor in weights})
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, fed))
    values = session(model, Level.ORT_DISABLE_ALL).run(fed, feeds(source)[0])
    feed = dict(zip(fed, values, strict=True))

    declare = onnx.helper.make_tensor_value_info
    inputs = [declare(name, onnx.TensorProto.UINT8, x.shape) for name, x in feed.items()]
    outputs = [declare(node.output[0], onnx.TensorProto.INT32, None) for node in nodes]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "products", inputs, outputs, weights))
    return Case(f"{source.name}_products", model, [feed])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    suite, root = map(Path, sys.argv[1:])
    write(products(suite / "minilm_int8"), root)
    four_bits(suite / "smollm2", root / "smollm2_q4")
