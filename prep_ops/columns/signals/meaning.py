"""Comparing stored embeddings with phrases and example pictures."""

from typing import Any

import numpy as np

from prep_ops.columns.signals import kinds
from prep_ops.columns.signals.devices import Machine
from prep_ops.columns.signals.runner import Inputs, Runner
from prep_ops.corpus.columns import Signal
from prep_ops.errors import InputError
from prep_ops.formats.npy import read_vector
from prep_ops.imaging.pipeline import process
from prep_ops.imaging.settings import PILLOW, DecodeSettings, Recipe, Value
from prep_ops.spec.signals import EmbeddingSignal, SimilaritySignal

_DIGITS = 6


class Encoder:
    """The model that made an embedding's stored values. It gives vectors of length 1."""

    def __init__(self, embedding: Signal, commit: str | None, decoding: DecodeSettings, machine: Machine) -> None:
        what, self._decoding = f"signals.{embedding.name}", DecodeSettings(decoding.to_srgb, decoding.max_pixels)
        settings = embedding.model_settings and EmbeddingSignal.model_validate(embedding.model_settings)
        if not settings or kinds.describe(embedding.name, settings, "").definition != embedding.definition:
            raise InputError(
                f"{what}: its model is no longer the one that made the stored values; build the corpus again"
            )
        kinds.require_libraries(embedding.name, settings)
        self._model: Any = kinds.model_runner(embedding, settings, "", commit, machine)

    def of_phrases(self, phrases: list[str]) -> np.ndarray:
        return np.asarray(self._model.of_phrases(phrases))

    def of_pictures(self, locations: list[str]) -> np.ndarray:
        return np.stack([self._of_picture(each) for each in locations])

    def _of_picture(self, location: str) -> np.ndarray:
        ((picture,),) = process(kinds.example_bytes(location), (None,), Recipe(self._decoding, (PILLOW,)))
        if picture.reason:
            raise InputError(f"{location} is no picture that can be read: {picture.detail}")
        return read_vector(self._model.run(self._model.prepare({"images": [picture.value]}))[0].data)

    def close(self) -> None:
        self._model.close()


class Similarity(Runner):
    batch_size = 1_024

    def __init__(self, settings: SimilaritySignal, encoder: Encoder) -> None:
        self._encoder, self._labels, phrases = encoder, settings.labels, settings.text or settings.labels
        self._queries = encoder.of_phrases(phrases) if phrases else encoder.of_pictures(settings.like)

    def prepare(self, inputs: Inputs) -> list[Value]:
        (vectors,) = map(np.stack, inputs.values())
        similarities = vectors @ self._queries.T
        scores = [round(each, _DIGITS) for each in similarities.max(1).tolist()]
        if not self._labels:
            return list(map(Value, scores))
        nearest = zip(similarities.argmax(1), scores, strict=True)
        return [Value({"label": self._labels[at], "score": score}) for at, score in nearest]

    def close(self) -> None:
        self._encoder.close()
