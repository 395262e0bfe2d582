"""The kind `caption`."""

import threading
from typing import Any

import transformers

from prep_ops.columns.signals.models.base import Model, Tensors
from prep_ops.columns.signals.models.vision import within_ratio
from prep_ops.columns.signals.runner import Inputs
from prep_ops.imaging.settings import Value
from prep_ops.spec.signals import USUAL_PROMPT


class Captioner(Model):
    batch_sizes = 4, 64
    may_halve_precision = False  # An overflow would not show in its text. Most are saved in 16 bits anyway.

    def load(self) -> Any:
        model, prompt = self.weights(transformers.AutoModelForImageTextToText), self.settings.prompt
        self._processor = processor = transformers.AutoProcessor.from_pretrained(self.folder, trust_remote_code=False)
        processor.tokenizer.padding_side = "left"
        if hasattr(processor.image_processor, "do_image_splitting"):
            processor.image_processor.do_image_splitting = self.settings.tiles
        self._is_chat = bool(getattr(processor, "chat_template", None))
        if self._is_chat:
            content = [{"type": "image"}, {"type": "text", "text": prompt or USUAL_PROMPT}]
            prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        self._prompt, self._lock = prompt, threading.Lock()
        return model

    def tensors(self, inputs: Inputs) -> Tensors:
        images = list(map(within_ratio, inputs["images"]))
        text = {"text": [self._prompt] * len(images), "padding": True} if self._prompt else {}
        with self._lock:  # The tokenizer changes its own settings on every call.
            return dict(
                self._processor(
                    images=[[each] for each in images] if self._is_chat else images, return_tensors="pt", **text
                )
            )

    def forward(self, tensors: Tensors) -> Tensors:
        """A chat model repeats the question first. Any other takes its prompt as the caption's first words."""
        tokens = self.model.generate(**tensors, max_new_tokens=self.settings.max_tokens, do_sample=False)
        repeats = self._is_chat and not self.model.config.is_encoder_decoder
        return {"tokens": tokens[:, tensors["input_ids"].shape[1] :] if repeats else tokens}

    def values(self, outputs: Tensors) -> list[Value]:
        with self._lock:
            texts = self._processor.batch_decode(outputs["tokens"], skip_special_tokens=True)
        return [Value(text.strip() or None) for text in texts]
