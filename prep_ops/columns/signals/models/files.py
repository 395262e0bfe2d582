"""Fetching a model from the Hub. transformers would report a server's passing fault as a file that does not exist."""

import posixpath
from pathlib import Path

from huggingface_hub import constants, snapshot_download

from prep_ops.errors import InputError, StoreError

_SETTINGS = ["*.json", "*.model", "*.jinja", "merges.txt", "vocab.txt"]
_WEIGHTS = (
    [
        "model.safetensors",
        "model-*.safetensors",
        "diffusion_pytorch_model.safetensors",
        "diffusion_pytorch_model-*.safetensors",
    ],
    ["pytorch_model.bin", "pytorch_model-*.bin", "diffusion_pytorch_model.bin"],
)


def cannot_load(model: str, error: BaseException) -> str:
    return f"cannot load the model {model}: {' '.join(str(error).split())[:400]}"


def model_files(name: str, revision: str | None, folders: list[str]) -> str:
    """The folder of the cache that has them."""
    settings = [posixpath.join(folder, pattern) for folder in folders for pattern in _SETTINGS]
    for patterns in _WEIGHTS:
        weights = [posixpath.join(folders[0], pattern) for pattern in patterns]
        try:
            folder = str(snapshot_download(name, revision=revision, allow_patterns=[*settings, *weights]))
        except Exception as error:  # The Hub's client and its HTTP library share no base class.
            raise (StoreError if _may_pass(error) else InputError)(cannot_load(name, error)) from None
        if any(next(Path(folder).glob(pattern), None) for pattern in weights):
            break
    return folder


def _may_pass(error: BaseException | None) -> bool:
    while error:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return status in (408, 429) or status >= 500
        error = error.__cause__
    return not constants.HF_HUB_OFFLINE
