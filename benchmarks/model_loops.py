"""What a person would write in place of each kind of signal: a plain batched loop over files. It stores nothing."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import diffusers
import numpy as np
import torch
import transformers
from PIL import Image

Step = Callable[[list[Path], list[str]], Any]


def _opened(paths: list[Path]) -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in paths]


def _of_pictures(kind: Any, result: Callable[[Any, Any], Any]) -> Callable[[dict[str, Any]], Step]:
    def load(settings: dict[str, Any]) -> Step:
        model = kind.from_pretrained(settings["model"]).eval()
        processor = transformers.AutoImageProcessor.from_pretrained(settings["model"])
        return lambda paths, _: result(model(**processor(_opened(paths), return_tensors="pt")), processor)

    return load


def _text_match(settings: dict[str, Any]) -> Step:
    model = transformers.AutoModel.from_pretrained(settings["model"]).eval()
    processor = transformers.AutoProcessor.from_pretrained(settings["model"])

    def step(paths: list[Path], texts: list[str]) -> Any:
        found = model(**processor(images=_opened(paths), text=texts, padding="max_length", return_tensors="pt"))
        return (found.image_embeds * found.text_embeds).sum(1).tolist()

    return step


def _caption(settings: dict[str, Any]) -> Step:
    model = transformers.AutoModelForImageTextToText.from_pretrained(settings["model"], dtype=torch.float32).eval()
    processor = transformers.AutoProcessor.from_pretrained(settings["model"], do_image_splitting=False)
    content = [{"type": "image"}, {"type": "text", "text": settings["prompt"]}]
    prompt = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def step(paths: list[Path], _: list[str]) -> Any:
        inputs = processor(text=[prompt] * len(paths), images=[[each] for each in _opened(paths)], return_tensors="pt")
        return processor.batch_decode(model.generate(**inputs, max_new_tokens=settings["max_tokens"]))

    return step


def _latent(settings: dict[str, Any]) -> Step:
    model = diffusers.AutoencoderKL.from_pretrained(settings["model"]).eval()

    def step(paths: list[Path], _: list[str]) -> Any:
        pixels = torch.from_numpy(np.array(_opened(paths))).permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        return model.encode(pixels).latent_dist.parameters.half().numpy()

    return step


def _text_embedding(settings: dict[str, Any]) -> Step:
    model = transformers.T5EncoderModel.from_pretrained(settings["model"]).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(settings["model"])

    def step(_: list[Path], texts: list[str]) -> Any:
        tokens = tokenizer(texts, padding="max_length", truncation=True, max_length=128, return_tensors="pt")
        return model(**tokens).last_hidden_state.half().numpy()

    return step


LOOPS = {
    "embedding": _of_pictures(transformers.AutoModel, lambda found, _: found.pooler_output.numpy()),
    "classifier": _of_pictures(
        transformers.AutoModelForImageClassification, lambda found, _: found.logits.softmax(1).max(1)
    ),
    "detector": _of_pictures(
        transformers.AutoModelForObjectDetection, lambda found, own: own.post_process_object_detection(found)
    ),
    "text_match": _text_match,
    "caption": _caption,
    "latent": _latent,
    "text_embedding": _text_embedding,
}
