"""The kind `text_embedding`, and turning captions into tokens."""

import math
import threading
from typing import Any

import transformers

from prep_ops.columns.signals.models.base import Model, Tensors, as_arrays
from prep_ops.columns.signals.runner import Inputs
from prep_ops.imaging.settings import Value


class Tokenizer:
    """It pads to a fixed length, as SigLIP and diffusion models were trained with."""

    def __init__(self, folder: str, config: Any, most: float = math.inf) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        positions = getattr(config.get_text_config(), "max_position_embeddings", None) or math.inf
        self._length = int(min(self._tokenizer.model_max_length, positions, most))
        self._is_lower_case = config.model_type.startswith("siglip")  # They learnt from lower case alone.
        self._lock = threading.Lock()  # It changes its own settings on every call.

    def __call__(self, texts: list[str], **options: Any) -> Tensors:
        texts = [text.lower() for text in texts] if self._is_lower_case else texts
        options |= {"padding": "max_length", "truncation": True, "max_length": self._length, "return_tensors": "pt"}
        with self._lock:
            return dict(self._tokenizer(texts, **options))


class TextEncoder(Model):
    def load(self) -> Any:
        config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
        has_an_encoder = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        model = self.weights(transformers.AutoModelForTextEncoding if has_an_encoder else transformers.AutoModel)
        self._tokenizer = Tokenizer(self.tokenizer_folder, config, self.settings.max_tokens)
        # Diffusion models give these no mask, and use the states of the padding too.
        self._is_masked = not config.model_type.startswith(("clip", "siglip"))
        return model

    def tensors(self, inputs: Inputs) -> Tensors:
        return self._tokenizer(inputs["texts"], return_attention_mask=True)

    def forward(self, tensors: Tensors) -> Tensors:
        model, mask = self.model, tensors["attention_mask"]
        encoder = model.get_encoder() if model.config.is_encoder_decoder else getattr(model, "text_model", model)
        states = encoder(input_ids=tensors["input_ids"], attention_mask=mask if self._is_masked else None)
        return {"states": states.last_hidden_state, "mask": mask.bool()}

    def values(self, outputs: Tensors) -> list[Value]:
        return as_arrays(outputs)
