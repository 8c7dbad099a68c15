"""Write the benchmark suite: real pretrained models, with inputs and expected outputs.

    python export.py OUT_DIR [NAME ...]

Each model becomes OUT_DIR/NAME/model.onnx plus one test_data_set_N folder per workload,
in the layout of the ONNX backend tests. Expected outputs come from ONNX Runtime with
every graph optimisation off. A model whose folder is complete is skipped.
"""

import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime as ort
from huggingface_hub import hf_hub_download

Feed = dict[str, np.ndarray]
Builder = Callable[[Path, np.random.Generator], list[Feed]]


def picture(rng: np.random.Generator, batch: int, side: int) -> np.ndarray:
    """Blocks of colour under fine noise: closer to a normalised photo than white noise is."""
    coarse = rng.standard_normal((batch, 3, side // 16 + 1, side // 16 + 1))
    blocks = coarse.repeat(16, axis=2).repeat(16, axis=3)[:, :, :side, :side]
    return (blocks + 0.3 * rng.standard_normal(blocks.shape)).astype(np.float32)


def sentences(rng: np.random.Generator, batch: int, length: int, types: bool) -> Feed:
    """Token ids, with each row after the first padded a little more."""
    mask = np.ones((batch, length), np.int64)
    for row in range(1, batch):
        mask[row, length - row * length // (2 * batch) :] = 0
    feed = {"input_ids": rng.integers(1000, 20000, mask.shape) * mask, "attention_mask": mask}
    return feed | {"token_type_ids": np.zeros_like(mask)} if types else feed


def export(
    module: Any, feed: Feed, path: Path, dynamic: Any = None, outputs: list[str] | None = None
) -> None:
    import torch

    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(value) for value in feed.values()),
        path,
        input_names=list(feed),
        output_names=outputs or ["output"],
        dynamic_shapes=dynamic,
        verbose=False,
    )


def first_output(model: Any, names: list[str]) -> Any:
    """Wrap a transformers model so that it takes positional inputs and returns one tensor."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *values: Any) -> Any:
            return self.model(**dict(zip(names, values, strict=True)))[0]

    return Wrapper()


def timm_model(name: str) -> Builder:
    def build(path: Path, rng: np.random.Generator) -> list[Feed]:
        import timm

        feed = {"input": picture(rng, 1, 224)}
        export(timm.create_model(name, pretrained=True), feed, path)
        return [feed]

    return build


def minilm(file: str, shapes: list[tuple[int, int]]) -> Builder:
    def build(path: Path, rng: np.random.Generator) -> list[Feed]:
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), path)
        return [sentences(rng, *shape, types=True) for shape in shapes]

    return build


def distilbert(path: Path, rng: np.random.Generator) -> list[Feed]:
    import torch
    from transformers import AutoModel

    sample = sentences(rng, 2, 24, types=False)
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence", max=512)}
    model = AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    export(first_output(model, list(sample)), sample, path, dynamic=((axes, axes),))
    return [sentences(rng, 1, 128, types=False)]


def vit(path: Path, rng: np.random.Generator) -> list[Feed]:
    from transformers import AutoModelForImageClassification

    feed = {"pixel_values": picture(rng, 1, 224)}
    model = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    export(first_output(model, list(feed)), feed, path)
    return [feed]


def whisper_encoder(name: str) -> Builder:
    def build(path: Path, rng: np.random.Generator) -> list[Feed]:
        from transformers import WhisperFeatureExtractor, WhisperModel

        seconds = np.arange(30 * 16000) / 16000
        pitch = 2 * np.pi * np.cumsum(140 + 40 * np.sin(3 * seconds)) / 16000
        voice = sum(np.sin(harmonic * pitch) / harmonic for harmonic in range(1, 20))
        sound = 0.1 * voice * np.sin(7 * seconds).clip(0) + 0.003 * rng.standard_normal(
            seconds.shape
        )
        features = WhisperFeatureExtractor()(sound, sampling_rate=16000, return_tensors="np")
        feed = {"input_features": features.input_features}
        model = WhisperModel.from_pretrained(name).encoder
        export(first_output(model, list(feed)), feed, path)
        return [feed]

    return build


def smollm2(path: Path, rng: np.random.Generator) -> list[Feed]:
    """One graph for prompt and decode: past keys and values in, present ones out."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    model = AutoModelForCausalLM.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32
    )
    config = model.config
    slots = [f"{i}.{kind}" for i in range(config.num_hidden_layers) for kind in ("key", "value")]

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(
            self, input_ids: Any, attention_mask: Any, position_ids: Any, *past: Any
        ) -> Any:
            cache = DynamicCache()
            for layer in range(config.num_hidden_layers):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            logits = self.model(
                input_ids, attention_mask, position_ids, past_key_values=cache, logits_to_keep=1
            ).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    tokens = rng.integers(1000, 20000, (1, 257))
    with torch.no_grad():
        history = model(torch.from_numpy(tokens)).past_key_values.layers
    cached = [part.numpy() for layer in history for part in (layer.keys, layer.values)]

    def feed(new: int, seen: int) -> Feed:
        return {
            "input_ids": tokens[:, seen : seen + new].copy(),
            "attention_mask": np.ones((1, seen + new), np.int64),
            "position_ids": np.arange(seen, seen + new)[None],
        } | {
            f"past.{slot}": part[:, :, :seen].copy()
            for slot, part in zip(slots, cached, strict=True)
        }

    past_axes = tuple({2: "past"} for _ in slots)
    dynamic = ({1: "new"}, {1: "total"}, {1: "new"}, past_axes)
    export(Step(), feed(5, 7), path, dynamic, ["logits"] + [f"present.{slot}" for slot in slots])
    return [feed(64, 0), feed(1, 256)]


def piper(path: Path, rng: np.random.Generator) -> list[Feed]:
    """Both noise scales are zero, so the output does not depend on the random operators."""
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copyfile(hf_hub_download("rhasspy/piper-voices", file), path)
    phonemes = np.zeros((1, 81), np.int64)
    phonemes[0, 1::2] = rng.integers(14, 60, 40)
    scales = np.array([0, 1, 0], np.float32)
    return [{"input": phonemes, "input_lengths": np.array([81]), "scales": scales}]


SUITE: dict[str, Builder] = {
    "resnet18": timm_model("resnet18.a1_in1k"),
    "resnet50": timm_model("resnet50.a1_in1k"),
    "mobilenetv2": timm_model("mobilenetv2_100.ra_in1k"),
    "efficientnet_b0": timm_model("efficientnet_b0.ra_in1k"),
    "minilm": minilm("onnx/model.onnx", [(1, 16), (1, 128), (8, 64)]),
    "minilm_int8": minilm("onnx/model_quantized.onnx", [(1, 128)]),
    "distilbert": distilbert,
    "vit_base": vit,
    "whisper_encoder": whisper_encoder("openai/whisper-tiny"),
    "smollm2": smollm2,
    "piper": piper,
}


# Models that amplify rounding: the largest error allowed, as a share of the largest output.
# In the quantised one, a last-bit difference flips an 8-bit rounding and every later layer moves.
LOOSE = {"whisper_encoder": 1e-3, "piper": 1e-3, "minilm_int8": 0.15}


def write_tolerance(folder: Path, share: float) -> None:
    output = onnx.numpy_helper.to_array(onnx.load_tensor(folder / "test_data_set_0/output_0.pb"))
    limits = {"rtol": 0, "atol": share * float(np.abs(output).max())}
    (folder / "data.json").write_text(json.dumps(limits))


def feeds(folder: Path) -> list[Feed]:
    files = (data.glob("input_*.pb") for data in sorted(folder.glob("test_data_set_*")))
    tensors = (map(onnx.load_tensor, sorted(inputs)) for inputs in files)
    return [{x.name: onnx.numpy_helper.to_array(x) for x in inputs} for inputs in tensors]


def write_data_sets(folder: Path, feeds: list[Feed]) -> None:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(folder / "model.onnx", options)
    names = [output.name for output in session.get_outputs()]
    for index, feed in enumerate(feeds):
        data = folder / f"test_data_set_{index}"
        data.mkdir(exist_ok=True)
        results = dict(zip(names, session.run(None, feed), strict=True))
        for role, tensors in ("input", feed), ("output", results):
            for position, (name, value) in enumerate(tensors.items()):
                tensor = onnx.numpy_helper.from_array(value, name)
                onnx.save_tensor(tensor, data / f"{role}_{position}.pb")


def main(suite: dict[str, Builder], loose: dict[str, float]) -> None:
    if len(sys.argv) < 2:
        sys.exit(f"{__doc__}\nModels: {' '.join(suite)}")
    root = Path(sys.argv[1])
    for name in sys.argv[2:] or suite:
        if (root / name).exists():
            continue
        staging = root / f".{name}.partial"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        write_data_sets(staging, suite[name](staging / "model.onnx", np.random.default_rng(0)))
        if name in loose:
            write_tolerance(staging, loose[name])
        staging.rename(root / name)
        print(name, flush=True)


if __name__ == "__main__":
    main(SUITE, LOOSE)
