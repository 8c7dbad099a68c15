"""Write test folders for the Kokoro speech model, in float and quantised.

    python kokoro.py OUT_DIR

The model amplifies rounding in two places: it rounds each phoneme's duration to whole frames, and
it takes the phase of a spectrum that is mostly rounding noise. ONNX Runtime's own waveform changes
wholly with the last bits of the weights, and the quantised model's length does too. So the model is
written in parts, each of which takes earlier results as inputs. A part's tolerance is twice how
far ONNX Runtime strays from itself on it, or the usual one if that is more.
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
DURATIONS = "/encoder/Div_output_0"
PITCH = "/decoder/decoder/Unsqueeze_output_0"
MAGNITUDES = "/decoder/decoder/generator/Sqrt_output_0"
SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"
# The output of each part, and the inner tensors that it is given.
PARTS: dict[str, tuple[str, list[str]]] = {
    "durations": (DURATIONS, []),
    "pitch": (PITCH, [DURATIONS]),
    "source": (MAGNITUDES, [PITCH]),
    "vocoder": ("waveform", [DURATIONS, SPECTRUM]),
}

TRIALS = 6
# What `tilewright test` allows any float model, as a share of the largest output.
USUAL_SHARE = 1e-4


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
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [*x.shape[:-1], None])
        for name, x in given.items()
    ]
    outputs = [onnx.helper.make_empty_tensor_value_info(output)]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    inputs = [*model.graph.input, *extra]
    graph = onnx.helper.make_graph(nodes[::-1], model.graph.name, inputs, outputs, weights)
    return onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )


def nudge(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each float moved up or down by one last bit. Short lists are settings, and stay."""
    if x.dtype != np.float32 or x.size < 64:
        return x
    return np.asarray(np.nextafter(x, x * (2 * rng.integers(0, 2, x.shape, np.uint8))))


def nudged(model: onnx.ModelProto, rng: np.random.Generator) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for tensor in copy.graph.initializer:
        weights = nudge(onnx.numpy_helper.to_array(tensor), rng)
        tensor.CopyFrom(onnx.numpy_helper.from_array(weights, tensor.name))
    return copy


def spread(model: onnx.ModelProto, feed: Feed) -> float:
    """How far ONNX Runtime strays from itself, as a share of the largest output."""
    expected = session(model, Level.ORT_DISABLE_ALL).run(None, feed)[0]
    others = session(model, Level.ORT_ENABLE_ALL).run(None, feed)
    for rng in map(np.random.default_rng, range(TRIALS)):
        moved = {name: nudge(x, rng) for name, x in feed.items()}
        others += session(nudged(model, rng), Level.ORT_DISABLE_ALL).run(None, moved)
    return float(max(np.abs(other - expected).max() for other in others) / np.abs(expected).max())


def main(root: Path) -> None:
    for name, file in FILES.items():
        model, feed = onnx.load(hf_hub_download(REPOSITORY, file)), utterance()
        inner = {
            tensor: session(cut(model, tensor, {}), Level.ORT_DISABLE_ALL).run(None, feed)[0]
            for tensor in (DURATIONS, PITCH, SPECTRUM)
        }
        for part, (output, tensors) in PARTS.items():
            given = {tensor: inner[tensor] for tensor in tensors}
            graph, inputs = cut(model, output, given), feed | given
            share = spread(graph, inputs)
            write(Case(f"{name}_{part}", graph, [inputs], max(2 * share, USUAL_SHARE)), root)
            print(f"{name}_{part}: ONNX Runtime strays by {share:.2g} of the largest output")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
