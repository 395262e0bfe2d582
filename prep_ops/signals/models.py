"""Hugging Face models as signals. Only the task that runs them imports this, and with it torch."""

import logging
import os
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL.Image import Image

from prep_ops.errors import InputError, StoreError, suggestion
from prep_ops.spec.signals import ClassifierSignal, ModelSignal

log = logging.getLogger(__name__)

_DIGITS = 6


def _device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _unit(features: Any) -> torch.Tensor:
    if not isinstance(features, torch.Tensor):
        pooled = getattr(features, "pooler_output", None)
        features = features.last_hidden_state[:, 0] if pooled is None else pooled
    return torch.nn.functional.normalize(features.flatten(1).float())


def _trained(kind: Any, settings: ModelSignal, source: str, revision: str | None) -> Any:
    """transformers fills in what a checkpoint lacks at random, and the values would mean nothing."""
    model, found = kind.from_pretrained(
        source, revision=revision, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    missing = {name for name in found["missing_keys"] if not name.endswith(("num_batches_tracked", "mask_token"))}
    if missing and all(name.startswith("pooler.") for name in missing):
        model.pooler = None
    elif missing:
        raise InputError(f"{settings.model} is no model for `{settings.kind}`: it has no weights for {min(missing)}")
    return model.to(_device()).eval()


class Model:
    """`source` is a folder or a name on the Hub. The signals of one task share their weights through `loaded`."""

    def __init__(self, settings: ModelSignal, source: str, revision: str | None, loaded: dict[object, Any]) -> None:
        self._settings = settings
        self._device = _device()
        transformers.logging.disable_progress_bar()
        is_classifier, reads_text = isinstance(settings, ClassifierSignal), settings.kind == "text_match"
        kind = transformers.AutoModelForImageClassification if is_classifier else transformers.AutoModel
        try:
            # The cache names a download's folder after its commit.
            self.commit = revision = (
                None
                if os.path.isdir(source)
                else Path(hf_hub_download(source, "config.json", revision=revision)).parent.name
            )
            options = {"revision": revision, "trust_remote_code": False}
            if (key := (kind, source, revision)) not in loaded:
                log.info("Loading the model %s on %s", settings.model, self._device)
                loaded[key] = _trained(kind, settings, source, revision)
            self._model = loaded[key]
            if reads_text and not hasattr(self._model, "get_text_features"):
                raise InputError(f"{settings.model} reads no text; `text_match` needs a model such as CLIP or SigLIP")
            self._images = transformers.AutoImageProcessor.from_pretrained(source, **options)
            self._texts = transformers.AutoTokenizer.from_pretrained(source, **options) if reads_text else None
        except (OSError, ValueError) as error:
            cause = " ".join(str(error).split())[:400]
            may_pass = any(word in cause.lower() for word in ("connect", "timed out", "server error", "429"))
            raise (StoreError if may_pass else InputError)(f"cannot load the model {settings.model}: {cause}") from None
        self._label = self._label_number(settings.label) if isinstance(settings, ClassifierSignal) else None

    def _label_number(self, label: str | None) -> int | None:
        numbers = {name: int(number) for number, name in self._model.config.id2label.items()}
        if label is not None and label not in numbers:
            holding = [name for name in numbers if label.lower() in name.lower()]
            hint = (
                suggestion(label, holding or numbers)
                or f"; it has {', '.join(map(repr, (holding or list(numbers))[:10]))}"
            )
            raise InputError(f"{self._settings.model} has no label {label!r}{hint}")
        return None if label is None else numbers[label]

    def _pixels(self, images: list[Image]) -> Any:
        return self._images(images=images, return_tensors="pt").to(self._device)

    @torch.inference_mode()
    def embedding(self, images: list[Image]) -> list[Any]:
        encode = getattr(self._model, "get_image_features", self._model)
        return list(_unit(encode(**self._pixels(images))).cpu().numpy())

    @torch.inference_mode()
    def text_match(self, images: list[Image], texts: list[str]) -> list[float | None]:
        assert self._texts
        distinct = {id(image): image for image in images}  # A picture comes once for each of its captions.
        seen = _unit(self._model.get_image_features(**self._pixels(list(distinct.values()))))
        seen = seen[[list(distinct).index(id(image)) for image in images]]
        # SigLIP reads its last position, so it must be padded as it was in training.
        length = min(self._texts.model_max_length, self._model.config.text_config.max_position_embeddings)
        tokens = self._texts(texts, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        read = _unit(self._model.get_text_features(**tokens.to(self._device)))
        similarities = (seen * read).sum(1).tolist()
        return [
            round(value, _DIGITS) if text.strip() else None for value, text in zip(similarities, texts, strict=True)
        ]

    @torch.inference_mode()
    def classifier(self, images: list[Image]) -> list[Any]:
        config, scores = self._model.config, self._model(**self._pixels(images)).logits.float()
        if config.problem_type == "multi_label_classification":
            scores = scores.sigmoid()
        elif scores.shape[1] > 1 and config.problem_type != "regression":
            scores = scores.softmax(1)
        if self._label is not None:
            return [round(score, _DIGITS) for score in scores[:, self._label].tolist()]
        best, numbers = (each.tolist() for each in scores.max(1))
        return [
            {"label": config.id2label[number], "score": round(score, _DIGITS)}
            for score, number in zip(best, numbers, strict=True)
        ]
