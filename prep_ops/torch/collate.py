"""Making a batch of items, and of their captions with any Hugging Face tokenizer or processor."""

import copy
import ctypes
from collections.abc import Mapping
from typing import Any

import torch
from PIL import Image
from torch.utils.data import default_collate, get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from prep_ops.errors import InputError

_LIBC = ctypes.CDLL(None)
_POPULATE_FOR_WRITING = 23  # Linux 5.14. Other systems refuse it, which does no harm.


class OwnList(list[Any]):
    """A signal's list. Their lengths differ, so a batch has a list of them."""


default_collate_fn_map[OwnList] = lambda batch, **_: list(map(list, batch))


def _shapes_in(value: Any) -> Any:
    return tuple(map(_shapes_in, value.values())) if isinstance(value, dict) else getattr(value, "shape", None)


def _require_like_tensors(items: list[dict[str, Any]]) -> None:
    for name in items[0].keys() - {"image"}:
        if (
            isinstance(items[0][name], dict | torch.Tensor | float)
            and len({_shapes_in(item[name]) for item in items}) > 1
        ):
            raise InputError(
                f"a batch's values of {name} differ in shape, or some are null, so they cannot be stacked. Give "
                "dataloaders buckets=True if they follow the picture's shape, or else a `collate_fn`"
            )


def collate(items: list[Any]) -> Any:
    """As torch does it, but PIL images become a list, and pictures that cannot be stacked get a clear error."""
    first = items[0].get("image") if isinstance(items[0], dict) else None
    if isinstance(items[0], dict):
        _require_like_tensors(items)
    if isinstance(first, Image.Image):
        rest = default_collate([{name: value for name, value in item.items() if name != "image"} for item in items])
        return {"image": [item["image"] for item in items], **rest}
    if isinstance(first, torch.Tensor) and len(shapes := {tuple(item["image"].shape) for item in items}) > 1:
        raise InputError(
            f"a batch has pictures of {len(shapes)} shapes, such as {min(shapes)} and {max(shapes)}, which cannot be "
            "stacked. Give dataloaders buckets=True, so that each batch has one shape; or a transform that crops, such "
            "as image_transform(crop=224); or a `size` whose `resized.shape` is crop or pad"
        )
    if type(first) is torch.Tensor and first.numel() and get_worker_info():
        rest = default_collate([{name: value for name, value in item.items() if name != "image"} for item in items])
        return {"image": _stacked_for_the_parent([item["image"] for item in items]), **rest}
    return default_collate(items)


def _stacked_for_the_parent(images: list[torch.Tensor]) -> torch.Tensor:
    """In shared memory, as torch does it. Mapping all of its pages at once is cheaper than a fault for each."""
    first = images[0]
    storage = torch.UntypedStorage._new_shared(len(images) * first.nbytes)
    _LIBC.madvise(ctypes.c_void_p(storage.data_ptr()), ctypes.c_size_t(storage.nbytes()), _POPULATE_FOR_WRITING)
    return torch.stack(images, out=first.new(storage).resize_(len(images), *first.shape))


class TextCollate:
    """A `collate_fn` that adds the tokenizer's outputs, such as `input_ids` and `attention_mask`, padded alike.

    The tokenizer may also be a plain function of a list of captions. It gives a mapping, or else the `input_ids`.

    :param chat_template: True for the tokenizer's own template, or a template's text. Each caption is one message.
    :param role: Who that message is from.
    :param process_images: Give the images to the processor too; its outputs then replace `image`.
    :param arguments: For the tokenizer, such as `padding="max_length"`.
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        max_length: int | None = None,
        chat_template: bool | str = False,
        role: str = "user",
        process_images: bool = False,
        **arguments: Any,
    ) -> None:
        self._is_processor = hasattr(tokenizer, "tokenizer")
        # A user's own class may also keep a `tokenizer` inside.
        is_theirs = any(each.__module__.startswith("transformers") for each in type(tokenizer).__mro__)
        self._is_plain = not (is_theirs or hasattr(tokenizer, "pad_token"))
        if self._is_plain and (max_length or chat_template or process_images):
            raise InputError("max_length, chat_template and process_images need a Hugging Face tokenizer or processor")
        if not self._is_plain and getattr(tokenizer, "tokenizer", tokenizer).pad_token is None:
            tokenizer = copy.deepcopy(tokenizer)  # The mask hides the padding, so any token will do.
            inner = getattr(tokenizer, "tokenizer", tokenizer)
            inner.pad_token = inner.eos_token
        self._tokenizer = tokenizer
        self._chat_template = chat_template
        self._role = role
        self._process_images = process_images
        self._arguments: dict[str, Any] = {
            "padding": True,
            "truncation": True,
            "return_attention_mask": True,
            "return_tensors": "pt",
        }
        self._arguments |= {"max_length": max_length} if max_length else {}
        self._arguments |= {"add_special_tokens": False} if chat_template else {}  # A template writes its own.
        self._arguments = arguments if self._is_plain else self._arguments | arguments

    def __call__(self, items: list[dict[str, Any]]) -> dict[str, Any]:
        texts = [self._prompt(item["text"]) if self._chat_template else item["text"] for item in items]
        images = {"images": [item["image"] for item in items]} if self._process_images else {}
        rest = [{name: value for name, value in item.items() if not (images and name == "image")} for item in items]
        if self._is_plain:
            tokens = self._tokenizer(texts, **self._arguments)
            return {**collate(rest), **(tokens if isinstance(tokens, Mapping) else {"input_ids": tokens})}
        return {**collate(rest), **self._tokenizer(text=texts, **images, **self._arguments)}

    def _prompt(self, text: str) -> Any:
        pieces = [{"type": "image"}] * self._process_images + [{"type": "text", "text": text}]
        message = {"role": self._role, "content": pieces if self._is_processor else text}
        template = {"chat_template": self._chat_template} if isinstance(self._chat_template, str) else {}
        return self._tokenizer.apply_chat_template([message], tokenize=False, add_generation_prompt=True, **template)
