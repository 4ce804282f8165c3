"""Exports the float models of `make bench-transformers` to ONNX, each with two sets of samples.

A model's folder gets `model.onnx`, `calibration.npz` and `test.npz`. The two sets share no source:
they are crops of different photographs, or different paragraphs of Python's own manual, which
espeak-ng reads aloud for Whisper. It needs the `pytorch` extra.
"""

import io
import shutil
import subprocess
import sys
import wave
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage.data
import sklearn.datasets
import timm
import torch
import transformers
from PIL import Image
from scipy.signal import resample_poly

Samples = dict[str, np.ndarray]
Export = tuple[torch.nn.Module, Samples, Samples]

TOKENS = 64
COUNTS = (64, 32)


def paragraphs() -> tuple[list[str], list[str]]:
    found = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    prose = sorted({text for text in found if len(text) > 60 and text[0].isupper()})
    np.random.default_rng(0).shuffle(prose)
    return prose[: COUNTS[0]], prose[COUNTS[0] : sum(COUNTS)]


class Embedding(torch.nn.Module):
    """From token ids to a sentence's embedding, as sentence-transformers computes it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(name)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids, attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1).float()
        mean = (tokens * mask).sum(1) / mask.sum(1).clamp(min=1e-9)
        return torch.nn.functional.normalize(mean, dim=1)


def sentences(name: str) -> Export:
    tokeniser = transformers.AutoTokenizer.from_pretrained(name)
    options = {"padding": "max_length", "truncation": True, "max_length": TOKENS}
    first, second = (
        dict(tokeniser(some, return_tensors="np", return_token_type_ids=False, **options))
        for some in paragraphs()
    )
    return Embedding(name), first, second


def pictures(name: str) -> Export:
    model, random = timm.create_model(name, pretrained=True), np.random.default_rng(0)
    china, flower = sklearn.datasets.load_sample_images().images
    data = skimage.data
    groups = (
        [data.astronaut(), data.coffee(), data.rocket(), data.camera(), data.coins(), china],
        [data.chelsea(), data.stereo_motorcycle()[0], flower],
    )

    def crop(photo: np.ndarray) -> np.ndarray:
        side = int(min(photo.shape[:2]) * random.uniform(0.5, 1))
        top, left = (random.integers(n - side + 1) for n in photo.shape[:2])
        part = Image.fromarray(photo[top : top + side, left : left + side]).convert("RGB")
        pixels = np.asarray(part.resize((224, 224), Image.Resampling.BICUBIC)) / 255
        scaled = (pixels - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
        return scaled.transpose(2, 0, 1).astype(np.float32)

    first, second = (
        {"image": np.stack([crop(photos[n % len(photos)]) for n in range(count)])}
        for photos, count in zip(groups, COUNTS, strict=True)
    )
    return model, first, second


class Encoder(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = transformers.WhisperModel.from_pretrained(name).encoder

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.encoder(features).last_hidden_state


def speech(name: str) -> Export:
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)

    def features(text: str) -> np.ndarray:
        spoken = subprocess.run(
            ["espeak-ng", "--stdout"], input=text.encode(), capture_output=True, check=True
        )
        with wave.open(io.BytesIO(spoken.stdout)) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
            sound = resample_poly(sound, 16000, file.getframerate())
        return extract(sound, sampling_rate=16000, return_tensors="np").input_features[0]

    first, second = (
        {"features": np.stack([features(text) for text in some[: len(some) // 8]])}
        for some in paragraphs()
    )
    return Encoder(name), first, second


MODELS = {
    "minilm": (sentences, "sentence-transformers/all-MiniLM-L6-v2"),
    "deit": (pictures, "deit_tiny_patch16_224.fb_in1k"),
    "mobilenetv3": (pictures, "mobilenetv3_small_100.lamb_in1k"),
    "efficientnet": (pictures, "efficientnet_b0.ra_in1k"),
    "whisper": (speech, "openai/whisper-tiny"),
}

for short, (prepare, full) in MODELS.items():
    if sys.argv[2:] and short not in sys.argv[2:]:
        continue
    if prepare is speech and not shutil.which("espeak-ng"):
        sys.exit(
            "error: Whisper's samples are read aloud by espeak-ng. Install it, or leave it out."
        )
    model, calibration, test = prepare(full)
    (folder := Path(sys.argv[1], short)).mkdir(parents=True, exist_ok=True)
    np.savez(folder / "calibration.npz", **calibration)
    np.savez(folder / "test.npz", **test)
    example = tuple(torch.from_numpy(each[:1]) for each in test.values())
    torch.onnx.export(model.eval(), example, folder / "model.onnx", input_names=list(test))
