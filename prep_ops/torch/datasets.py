"""Map-style data sets over one split of a release."""

import copy
import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar, Literal

import numpy as np
import simplejpeg
import torch
from PIL import Image
from torch.utils.data import Dataset, get_worker_info

from prep_ops.corpus.shapes import Shape, plain_shapes
from prep_ops.errors import CheckError, InputError
from prep_ops.formats.npy import read_array
from prep_ops.reading.contents import Contents, IndexLine
from prep_ops.reading.release import Release, open_release
from prep_ops.reading.samples import Samples
from prep_ops.reading.streaming import Sample, Stream
from prep_ops.startup import prepare_loader_worker
from prep_ops.torch.collate import OwnList
from prep_ops.torch.fetching import Fetched, fetched, fetched_now

Transform = Callable[[Any], Any]
Decode = Literal["tensor", "pil"]
_FIELDS = ("sha256", "meta")


def _decode(data: bytes, channels: int) -> torch.Tensor:
    array = None
    if data.startswith(b"\xff\xd8"):
        with suppress(ValueError, KeyError):  # Pillow reads the odd ones.
            array = simplejpeg.decode_jpeg(data, "RGB" if channels == 3 else "GRAY")
    if array is None:
        array = np.atleast_3d(np.asarray(_decode_with_pillow(data, channels)))
    return torch.from_numpy(array.transpose(2, 0, 1).copy())


def _decode_with_pillow(data: bytes, channels: int) -> Image.Image:
    image, mode = Image.open(io.BytesIO(data)), "RGB" if channels == 3 else "L"
    image.load()
    return image if image.mode == mode else image.convert(mode)


def _as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tensors(each) for key, each in value.items()}
    return torch.from_numpy(value) if isinstance(value, np.ndarray) and value.dtype.kind in "biufc" else value


def without_nulls(value: Any, shape: Shape) -> Any:
    if isinstance(shape, dict):
        return {key: without_nulls(value and value[key], each) for key, each in shape.items()}
    if isinstance(shape, list):
        return OwnList(value or ())
    if value is None:
        return {"text": "", "boolean": False}.get(shape, float("nan"))
    return _as_tensors(read_array(value) if shape == "array" else value)


def _has_a_list(shape: Shape) -> bool:
    return isinstance(shape, list) or (isinstance(shape, dict) and any(map(_has_a_list, shape.values())))


class ImageDataset(Dataset[dict[str, Any]]):
    """One item for each picture, in source order: `image` (uint8, CHW), `ref`, and any `label` or `attributes`.

    :param release: An open release, or a reference in `$PREP_OPS_STORE`. Later builds do not affect the data set.
    :param size: One of the release's sizes; the originals when left out.
    :param transform: Applied to `image`.
    :param target_transform: Applied to `label` (an int; -1 where a row has none) or `attributes` (floats, 0 or 1).
    :param channels: 1 or 3. Grey data sets such as MNIST default to 1, and all others to 3.
    :param readahead: Let the system read ahead in packs, which can speed up a first pass on network storage.
    :param signals: The signals that items have, each under its name; when left out, those that are no embedding,
        array or list. A null is NaN, empty text or False, so that items can share a batch.
    :param images: With False, items have no `image`, and no picture is read.
    :param seed: With `set_epoch`, it decides which caption of a mix each item has.
    :param decode: With `pil`, `image` is a PIL image.
    :param fields: More for items to have: `sha256`, the original's hash, and `meta`, the row's metadata as JSON text.
    """

    _per_picture: ClassVar[bool] = True

    def __init__(
        self,
        release: Release | str,
        split: str = "train",
        size: int | str | None = None,
        *,
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        channels: int | None = None,
        readahead: bool = False,
        signals: Sequence[str] | None = None,
        decode: Decode = "tensor",
        fields: Sequence[str] = (),
        images: bool = True,
        seed: int = 0,
    ) -> None:
        self.release = open_release(release) if isinstance(release, str) else release
        self._contents = self.release._contents
        if size is not None:
            self._contents.require_size(size)
        if channels not in (None, 1, 3):
            raise InputError(f"channels must be 1 or 3, not {channels!r}")
        if decode not in ("tensor", "pil"):
            raise InputError(f"decode must be 'tensor' or 'pil', not {decode!r}")
        self._fields = [fields] if isinstance(fields, str) else list(fields)
        if unknown := [name for name in self._fields if name not in _FIELDS]:
            raise InputError(f"fields can have {' and '.join(_FIELDS)}, not {unknown[0]!r}; signals go in `signals`")
        self._decode = _decode if decode == "tensor" else _decode_with_pillow
        self.transform = transform
        self.target_transform = target_transform
        self._split, self._size = split, size
        self._traits = self._contents.manifest.traits
        self._channels = channels or (1 if self._traits.is_grey else 3)
        self._readahead = readahead
        shapes = self._contents.manifest.named_signals
        if unknown := [name for name in signals or () if name not in shapes]:
            raise InputError(f"{self._contents.ref} has no signal {unknown[0]!r}; it has {', '.join(shapes) or 'none'}")
        usual = [name for name, shape in plain_shapes(shapes).items() if not _has_a_list(shape)]
        self._signals = {name: shapes[name] for name in (usual if signals is None else signals)}
        self._has_images, self._seed = images, seed
        self._size = self._size_of_the_signals() or size
        # In shared memory, where persistent workers see it change.
        self._epoch = (
            torch.zeros((), dtype=torch.int64).share_memory_() if self._contents.manifest.curation.captions else None
        )
        self._new_labels: list[int] | None = None  # In a mixture, the number that each of its labels gets.
        self._samples = Samples(self._contents, split, self._per_picture, "meta" in self._fields)
        self._stream = Stream(self._samples, self._size, self._signals, images)
        self._is_remote = self._contents.corpus.is_remote
        self._lease = self._contents.lease()

    def _size_of_the_signals(self) -> int | str | None:
        """Without pictures, the items have the shapes of the size that their tensors were made from."""
        sizes = (each.size for each in self._contents.manifest.curation.signals if each.name in self._signals)
        return None if self._has_images else next((each for each in sizes if each in self._contents.sizes), None)

    @property
    def _has_shapes(self) -> bool:
        """Whether its size may give pictures of more than one shape."""
        if not (self._size and (resizing := self._contents.manifest.outputs.resizing)):
            return False
        return self._size == "native" or resizing.shape not in ("crop", "pad") or not resizing.upscale

    def set_epoch(self, epoch: int) -> None:
        """Draw the captions of a mix anew. The training loader of `dataloaders` does this by itself."""
        if self._epoch is not None:
            self._epoch.fill_(epoch)

    @property
    def _lot(self) -> bytes | None:
        return None if self._epoch is None else f"{self._seed} {int(self._epoch)} ".encode()

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if isinstance(index, Fetched):
            line = self._samples.line(index)
            image = self._stream.checked(line, index.sample.image) if self._has_images else b""
            return self._item(line, image, index.sample.signals)
        if self._is_remote:
            return self[fetched(index, self._stream.read([range(len(self))[index]], self._lot)[0])]
        try:
            line, contents = self._samples.line(index), self._contents
            image = contents.image(line, self._size, self._readahead) if self._has_images else b""
            (signals,) = contents.signals([line], self._signals, self._lot) if self._signals else ({},)
        except CheckError:
            with self._contents.loss_explained():
                raise
        return self._item(line, image, signals)

    def __getitems__(self, indexes: Sequence[int]) -> list[dict[str, Any]]:
        """For a `DataLoader`, which so makes a batch's requests to S3 all at once."""
        if get_worker_info():  # The caller's own process is not ours to tune.
            prepare_loader_worker()
        return [self[index] for index in (fetched_now(self, indexes) if self._is_remote else indexes)]

    def _as_published(self) -> "ImageDataset":
        """With the pictures that were taken down since, from which an epoch's order follows. It is never read."""
        if not self._samples.withdrawn:
            return self
        whole = copy.copy(self)
        contents = Contents(self._contents.corpus, self._contents.as_published)
        whole._samples = Samples(contents, self._split, self._per_picture, "meta" in self._fields)
        whole._stream = Stream(whole._samples, self._size, self._signals, self._has_images)
        return whole

    def _neighbours(self, indexes: Sequence[int]) -> list[list[int]]:
        inside = [index for index in map(int, indexes) if 0 <= index < len(self)]
        return self._stream.neighbours(inside) if self._is_remote and inside else []

    def _fetch(self, group: list[int], ranks: int) -> list[Sample]:
        return self._stream.read(group, self._lot, ranks)

    def _item(self, line: IndexLine, data: bytes, signals: dict[str, Any]) -> dict[str, Any]:
        targets: dict[str, Any] = {}
        if self._traits.has_labels:
            label = line["label"]
            targets["label"] = -1 if label is None else self._new_labels[label] if self._new_labels else label
        if self._traits.attributes:
            targets["attributes"] = torch.tensor([float(bit) for bit in line["attributes"]])
        if self.target_transform:
            targets = {name: self.target_transform(target) for name, target in targets.items()}
        for name, value in signals.items():
            targets[name] = without_nulls(value, self._signals[name])
        targets |= {name: line[name] for name in self._fields}
        if not self._has_images:
            return {"ref": line["ref"], **targets}
        image = self._decode(data, self._channels)
        return {"image": self.transform(image) if self.transform else image, "ref": line["ref"], **targets}

    def _shapes(self) -> np.ndarray:
        """Each item's width and height as one number, from the index alone."""
        shapes = []
        for columns in self._samples.columns_by_segment():
            originals, stored = (
                np.column_stack([columns[f"{each}{side}"].to_numpy() for side in ("width", "height")])
                for each in ("", "stored_")
            )
            is_stored = columns["edited"].is_valid().to_numpy()[:, None] if self._size else True
            originals = np.where(is_stored, stored, originals)
            distinct, positions = np.unique(originals.astype(np.int32).view(np.int64), return_inverse=True)
            known = distinct.view(np.int32).reshape(-1, 2).tolist()
            sides = (self._contents.resized_shape(width, height, self._size) for width, height in known)
            shapes.append(np.array([width << 32 | height for width, height in sides])[positions.ravel()])
        return self._samples.without_withdrawn(shapes)


class CaptionDataset(ImageDataset):
    """One item for each row, so a picture comes once for each caption. Items also have `text` and `id`."""

    _per_picture = False

    def _item(self, line: IndexLine, data: bytes, signals: dict[str, Any]) -> dict[str, Any]:
        text = self._contents.captions(line)[self._contents.drawn_caption(line, self._lot)]
        return {**super()._item(line, data, signals), "text": text or "", "id": line["id"]}
