"""The kinds `embedding`, `text_match`, `classifier` and `detector`."""

import math
from collections.abc import Hashable
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from PIL.Image import Image

from prep_ops.columns.signals.models.base import DIGITS, Model, Tensors
from prep_ops.columns.signals.models.texts import Tokenizer
from prep_ops.columns.signals.runner import Inputs
from prep_ops.errors import InputError, suggestion
from prep_ops.formats.npy import vector_bytes
from prep_ops.imaging.likeness.hashing import hash_words, vector_hashes
from prep_ops.imaging.settings import Value

_MOST_RATIO = 16
_PICTURES_AT_ONCE = 4


def _unit(features: Any, has_class_token: bool = False) -> torch.Tensor:
    """A model's own summary of a picture, or else the mean over all places in it."""
    if not isinstance(features, torch.Tensor) and getattr(features, "pooler_output", None) is not None:
        features = features.pooler_output
    elif not isinstance(features, torch.Tensor):
        states = features.last_hidden_state
        features = states.mean((2, 3)) if states.ndim == 4 else states[:, 0] if has_class_token else states.mean(1)
    return torch.nn.functional.normalize(features.flatten(1).float())


def within_ratio(image: Image) -> Image:
    """Processors scale the shorter side before they crop, so a thin strip would take gigabytes."""
    width, height = (min(side, _MOST_RATIO * min(image.size)) for side in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return image if (width, height) == image.size else image.crop((left, top, left + width, top + height))


class _OfPictures(Model):
    kind: Any = transformers.AutoModel

    def load(self) -> Any:
        model = self.weights(self.kind)
        self.processor = transformers.AutoImageProcessor.from_pretrained(self.folder, trust_remote_code=False)
        return model

    def tensors(self, inputs: Inputs) -> Tensors:
        """A few at a time: the processor copies its whole batch several times, and large buffers are slow to get."""
        images, batch = inputs["images"], Tensors()
        for start in range(0, len(images), _PICTURES_AT_ONCE):
            some = list(map(within_ratio, images[start : start + _PICTURES_AT_ONCE]))
            for name, tensor in self.processor(images=some, return_tensors="pt").items():
                if name not in batch:
                    shape = len(images), *tensor.shape[1:]
                    batch[name] = torch.empty(shape, dtype=tensor.dtype, pin_memory=self.device.type == "cuda")
                batch[name][start : start + len(some)] = tensor
        return batch

    def label_numbers(self, model: Any, label: str) -> list[int]:
        names = model.config.id2label
        if not (numbers := [int(number) for number, name in names.items() if name == label]):
            likely = [name for name in names.values() if label.lower() in name.lower()] or list(names.values())
            hint = suggestion(label, likely) or f"; it has {', '.join(map(repr, likely[:10]))}"
            raise InputError(f"{self.settings.model} has no label {label!r}{hint}")
        return numbers


class Embedding(_OfPictures):
    def load(self) -> Any:
        model, self._is_proven = super().load(), False
        self._has_class_token = any("cls_token" in name or "class_embedding" in name for name in model.state_dict())
        return model

    def _vectors(self, tensors: Tensors) -> torch.Tensor:
        return _unit(getattr(self.model, "get_image_features", self.model)(**tensors), self._has_class_token)

    def forward(self, tensors: Tensors) -> Tensors:
        if not self._is_proven:
            first, second = (self._vectors({name: each[:1] for name, each in tensors.items()}) for _ in range(2))
            if float((first * second).sum()) < 0.999:
                raise InputError(f"{self.settings.model} gives another vector each time for the same picture")
            self._is_proven = True
        return {"vectors": self._vectors(tensors)}

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        if not hasattr(self.model, "get_text_features"):
            raise InputError(f"{self.settings.model} reads no text; a phrase needs a model such as CLIP or SigLIP")
        return Tokenizer(self.folder, self.model.config)

    @torch.inference_mode()
    def of_phrases(self, phrases: list[str]) -> np.ndarray:
        tokens = self.on_the_device(self._tokenizer(phrases))
        return _unit(self.model.get_text_features(**tokens)).cpu().numpy()

    def values(self, outputs: Tensors) -> list[Value]:
        hashes = vector_hashes(vectors := outputs["vectors"].numpy())
        return [Value(hash_words(each), vector_bytes(vector)) for each, vector in zip(hashes, vectors, strict=True)]


class TextMatch(_OfPictures):
    batch_sizes = 8, 128  # On the CPU, larger batches are slower.

    def load(self) -> Any:
        if not hasattr(model := super().load(), "get_text_features"):
            raise InputError(f"{self.settings.model} reads no text; `text_match` needs a model such as CLIP or SigLIP")
        self._tokenizer = Tokenizer(self.folder, model.config)
        return model

    def tensors(self, inputs: Inputs) -> Tensors:
        distinct = {id(image): image for image in inputs["images"]}  # A picture comes once for each of its captions.
        places = {key: at for at, key in enumerate(distinct)}
        return {
            **super().tensors({"images": list(distinct.values())}),
            **{f"text {name}": each for name, each in self._tokenizer(inputs["texts"]).items()},
            "row pictures": torch.tensor([places[id(image)] for image in inputs["images"]]),
            "row has_text": torch.tensor([bool(text.strip()) for text in inputs["texts"]]),
        }

    def forward(self, tensors: Tensors) -> Tensors:
        pixels = {name: each for name, each in tensors.items() if " " not in name}
        tokens = {name.removeprefix("text "): each for name, each in tensors.items() if name.startswith("text ")}
        seen = _unit(self.model.get_image_features(**pixels))[tensors["row pictures"]]
        read = _unit(self.model.get_text_features(**tokens))
        return {"similarities": (seen * read).sum(1), "has_text": tensors["row has_text"]}

    def values(self, outputs: Tensors) -> list[Value]:
        rows = zip(outputs["similarities"].tolist(), outputs["has_text"].tolist(), strict=True)
        return [Value(round(similarity, DIGITS) if has_text else None) for similarity, has_text in rows]


class Classifier(_OfPictures):
    kind = transformers.AutoModelForImageClassification

    def load(self) -> Any:
        model, label = super().load(), self.settings.label
        self._label = None if label is None else self.label_numbers(model, label)[-1]
        return model

    def forward(self, tensors: Tensors) -> Tensors:
        return {"scores": self.model(**tensors).logits.float()}

    def values(self, outputs: Tensors) -> list[Value]:
        config, scores = self.model.config, outputs["scores"]
        if config.problem_type == "multi_label_classification":
            scores = scores.sigmoid()
        elif scores.shape[1] > 1 and config.problem_type != "regression":
            scores = scores.softmax(1)
        if self._label is not None:
            return [Value(round(score, DIGITS)) for score in scores[:, self._label].tolist()]
        best, numbers = (each.tolist() for each in scores.max(1))
        return [
            Value({"label": config.id2label[number], "score": round(score, DIGITS)})
            for score, number in zip(best, numbers, strict=True)
        ]


class Detector(_OfPictures):
    kind = transformers.AutoModelForObjectDetection
    batch_sizes = 2, 16

    def load(self) -> Any:
        model = super().load()
        self._labels = {number for label in self.settings.labels for number in self.label_numbers(model, label)}
        return model

    def group(self, image: Image) -> Hashable:
        """A batch is padded to one shape, which costs time and moves the scores a little."""
        return round(8 * math.log(image.width / image.height))

    def tensors(self, inputs: Inputs) -> Tensors:
        """It sees the whole of each picture, or its boxes would be misplaced."""
        return dict(self.processor(images=inputs["images"], return_tensors="pt"))

    def forward(self, tensors: Tensors) -> Tensors:
        found = self.model(**tensors)
        return {"logits": found.logits.float(), "pred_boxes": found.pred_boxes.float()}

    def values(self, outputs: Tensors) -> list[Value]:
        whole = [(1, 1)] * len(outputs["logits"])
        found = self.processor.post_process_object_detection(SimpleNamespace(**outputs), self.settings.threshold, whole)
        return [Value(self._things(each)) for each in found]

    def _things(self, found: Tensors) -> list[dict[str, Any]]:
        things = zip(
            found["scores"].tolist(), found["labels"].tolist(), found["boxes"].clamp(0, 1).tolist(), strict=True
        )
        names = self.model.config.id2label
        return [
            {"label": names[number], "score": round(score, DIGITS), "box": [round(side, DIGITS) for side in box]}
            for score, number, box in sorted(things, reverse=True)
            if number in self._labels or not self._labels
        ]
