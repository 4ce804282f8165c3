"""A language model's files, in a folder or on the Hugging Face Hub. No code of theirs is run."""

import functools
import json
from pathlib import Path
from typing import Any

import huggingface_hub
import ml_dtypes  # noqa: F401  (It teaches numpy bfloat16.)
import numpy as np
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from systolite_hdl.errors import SystoliteError

from ..files import read_text
from ..names import printable
from ..runtime.backends import Progress
from ..runtime.program import Vocabulary
from .families import read_decoder

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PREFIXES = ("model.", "transformer.")
"""A checkpoint's keys start with one of these, unless it was saved without its last layer."""


class Checkpoint:
    """Each file is fetched when it is first needed, so that a refusal waits for no weights."""

    def __init__(self, source: str | Path, progress: Progress) -> None:
        self.name, self._progress = str(source), progress
        self._folder = Path(source) if Path(source).is_dir() else None
        self.files: list[Path] = []
        """Those that have been read."""
        self._config = self._settings("config.json", needed=True)
        self.decoder = read_decoder(self._config, self.name)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        settings = self._settings("tokenizer_config.json")
        names = self._settings("special_tokens_map.json") | settings
        template = self._text("chat_template.jinja") or settings.get("chat_template") or ""
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default", "")
        ends = (
            each.get("eos_token_id")
            for each in (self._settings("generation_config.json"), self._config)
        )
        return Vocabulary(
            tokeniser=self._text("tokenizer.json", needed=True),
            chat_template=template,
            special={
                key: token["content"] if isinstance(token, dict) else token
                for key, token in names.items()
                if key.endswith("_token") and isinstance(token, str | dict)
            },
            ends=tuple(sorted({int(n) for end in ends if end is not None for n in np.ravel(end)})),
        )

    def fetch_weights(self) -> None:
        _ = self._places

    def has(self, name: str, part: str) -> bool:
        return f"{self.decoder.place(name).key}.{part}" in self._places

    def values(self, name: str, part: str, *shape: int) -> NDArray[np.float32]:
        """A layer's ``weight`` or ``bias``, by Llama's name for it and in Llama's shape."""
        place = self.decoder.place(name)
        if (key := f"{place.key}.{part}") not in self._places:
            raise SystoliteError(f"{self.name} lacks the weights {key!r}.")
        path, key = self._places[key]
        with safe_open(path, "numpy") as file:
            if file.get_slice(key).get_dtype() not in ("F64", "F32", "F16", "BF16"):
                raise SystoliteError(f"{self.name} has {key!r} in no usual type of float.")
            values = file.get_tensor(key).astype(np.float32, copy=False)
        values = values.T if place.transposed else values
        if place.third is not None:
            values = np.array_split(values, 3)[place.third]
        if values.shape != shape or not np.isfinite(values).all():
            fault = f"has the shape {values.shape}, where config.json implies {shape}"
            raise SystoliteError(
                f"{self.name}: {key!r} {fault if values.shape != shape else 'is not all numbers'}."
            )
        return values

    @functools.cached_property
    def _places(self) -> dict[str, tuple[Path, str]]:
        """For each of the weights, less any prefix, its file and its key there."""
        self._progress(f"Reading the weights of {self.name}")
        shards = sorted({*self._settings(_INDEX).get("weight_map", {}).values()}) or [_WEIGHTS]
        places = {}
        for shard in shards:
            if not (path := self._find(Path(shard).name)):
                raise SystoliteError(
                    f"{self.name} has no {printable(shard)}.\nWeights in any other form than "
                    "safetensors are not read, as opening them can run code. Save the model again "
                    "with transformers' save_pretrained."
                )
            try:
                with safe_open(path, "numpy") as file:
                    keys = file.keys()
            except SafetensorError as error:
                raise SystoliteError(f"{path} is cut short or damaged: {error}") from None
            places |= {functools.reduce(str.removeprefix, _PREFIXES, k): (path, k) for k in keys}
        return places

    def _settings(self, name: str, *, needed: bool = False) -> dict[str, Any]:
        try:
            settings = json.loads(self._text(name, needed=needed) or "{}")
        except json.JSONDecodeError as error:
            raise SystoliteError(f"{name} of {self.name} is no JSON: {error}.") from None
        if not isinstance(settings, dict):
            raise SystoliteError(f"{name} of {self.name} holds no settings.")
        return settings

    def _text(self, name: str, *, needed: bool = False) -> str:
        if path := self._find(name):
            return read_text(path)
        if needed:
            raise SystoliteError(
                f"{self.name} has no {name}. A language model is config.json, tokenizer.json and "
                "its weights in safetensors."
            )
        return ""

    def _find(self, name: str) -> Path | None:
        path = self._folder / name if self._folder else self._downloaded(name)
        if not path or not path.is_file():
            return None
        self.files.append(path)
        return path

    def _downloaded(self, name: str) -> Path | None:
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, name))
        except RemoteEntryNotFoundError:
            return None
        except (HFValidationError, HfHubHTTPError, OSError) as error:
            if self.files and name != _WEIGHTS and isinstance(error, FileNotFoundError):
                return None  # Offline, a file that was never fetched is one that the model lacks.
            cause = printable(str(error).strip().partition("\n")[0][:200])
            raise SystoliteError(
                f"{self.name} is no folder or program here, and the Hugging Face Hub did not give "
                f"its {name}: {cause}"
            ) from None
