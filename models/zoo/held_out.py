"""Write ten models outside the suite, two of each kind, to check that its speed carries over.

python held_out.py OUT_DIR [NAME ...]
"""

from pathlib import Path

import numpy as np
from export import (
    LOOSE,
    Builder,
    Feed,
    export,
    first_output,
    main,
    sentences,
    timm_model,
    whisper_encoder,
)


def text_model(kind: str, name: str, length: int) -> Builder:
    def build(path: Path, rng: np.random.Generator) -> list[Feed]:
        import torch
        import transformers

        sample = sentences(rng, 2, 24, types=False)
        axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("sequence", max=512)}
        model = getattr(transformers, kind).from_pretrained(name)
        model.config.use_cache = False
        export(first_output(model, list(sample)), sample, path, dynamic=((axes, axes),))
        return [sentences(rng, 1, length, types=False)]

    return build


def wav2vec2(path: Path, rng: np.random.Generator) -> list[Feed]:
    from transformers import AutoModelForCTC

    feed = {"input_values": rng.standard_normal((1, 3 * 16000)).astype(np.float32)}
    model = AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    export(first_output(model, list(feed)), feed, path)
    return [feed]


HELD_OUT: dict[str, Builder] = {
    "densenet121": timm_model("densenet121.ra_in1k"),
    "mobilenetv3": timm_model("mobilenetv3_large_100.ra_in1k"),
    "roberta": text_model("AutoModel", "FacebookAI/roberta-base", 96),
    "distilgpt2": text_model("AutoModelForCausalLM", "distilbert/distilgpt2", 48),
    "wav2vec2": wav2vec2,
    "inception_v3": timm_model("inception_v3.tv_in1k"),
    "mobilenetv3_small": timm_model("mobilenetv3_small_100.lamb_in1k"),
    "e5_small": text_model("AutoModel", "intfloat/e5-small-v2", 200),
    "gpt2": text_model("AutoModelForCausalLM", "openai-community/gpt2", 20),
    "whisper_base": whisper_encoder("openai/whisper-base"),
}

if __name__ == "__main__":
    main(HELD_OUT, {"whisper_base": LOOSE["whisper_encoder"]})
