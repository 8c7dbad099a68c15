"""Write test folders for the Kokoro speech model, in float and quantised.

    python kokoro.py OUT_DIR

The model takes the phase of a spectrum that is mostly rounding noise, so ONNX Runtime's waveform
changes with its optimisation level and with the last bits of its weights. Each tolerance is twice the
largest such change. That is loose for the whole model, so it is also written in two parts that
leave the phase out: `_pitch` ends before it, and `_vocoder` takes the spectrum as an input.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from contrib import Level, session, write
from huggingface_hub import hf_hub_download
from operators import Case, Feed

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
FILES = {"kokoro": "onnx/model.onnx", "kokoro_quantised": "onnx/model_quantized.onnx"}
PITCH = "/decoder/decoder/Unsqueeze_output_0"
SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"


def utterance() -> Feed:
    """Seeded phonemes between two pads, in a seeded voice."""
    rng = np.random.default_rng(0)
    phonemes = np.pad(rng.integers(43, 69, 12), 1)[None]
    style = (0.1 * rng.standard_normal((1, 256))).astype(np.float32)
    return {"input_ids": phonemes, "style": style, "speed": np.ones(1, np.float32)}


def cut(model: onnx.ModelProto, output: str, given: Feed) -> onnx.ModelProto:
    """The nodes that `output` needs when the float tensors in `given` are inputs too."""
    needed, nodes = {output}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - given.keys():
            needed.update(node.input)
            nodes.append(node)
    extra = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [*x.shape[:-1], "frames"])
        for name, x in given.items()
    ]
    outputs = [onnx.helper.make_empty_tensor_value_info(output)]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    inputs = [*model.graph.input, *extra]
    graph = onnx.helper.make_graph(nodes[::-1], model.graph.name, inputs, outputs, weights)
    return onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )


def nudged(model: onnx.ModelProto, limit: float) -> onnx.ModelProto:
    """`model` with its float weights moved by one last bit towards `limit`."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in copy.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) >= 64:
            weights = np.nextafter(onnx.numpy_helper.to_array(tensor), np.float32(limit))
            tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    return copy


def spread(model: onnx.ModelProto, feed: Feed) -> float:
    """How far ONNX Runtime strays from itself, as a share of the largest output."""
    expected = session(model, Level.ORT_DISABLE_ALL).run(None, feed)[0]
    others = session(model, Level.ORT_ENABLE_ALL).run(None, feed)
    for limit in (-np.inf, np.inf):
        others += session(nudged(model, limit), Level.ORT_DISABLE_ALL).run(None, feed)
    return float(max(np.abs(other - expected).max() for other in others) / np.abs(expected).max())


def main(root: Path) -> None:
    for name, file in FILES.items():
        model, feed = onnx.load(hf_hub_download(REPOSITORY, file)), utterance()
        analysis = session(cut(model, SPECTRUM, {}), Level.ORT_DISABLE_ALL)
        spectrum = {SPECTRUM: analysis.run(None, feed)[0]}
        parts = {
            name: (model, feed),
            f"{name}_pitch": (cut(model, PITCH, {}), feed),
            f"{name}_vocoder": (cut(model, model.graph.output[0].name, spectrum), feed | spectrum),
        }
        for part, (graph, inputs) in parts.items():
            share = spread(graph, inputs)
            write(Case(part, graph, [inputs], 2 * share), root)
            print(f"{part}: ONNX Runtime's own spread is {share:.2g} of the largest output")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
