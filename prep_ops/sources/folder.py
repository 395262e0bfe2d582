"""A folder of images."""

from collections.abc import Iterator

from prep_ops.concurrency import thread_map
from prep_ops.fetch.inputs import Inputs
from prep_ops.fetch.locations import Found, is_s3, join, ranged
from prep_ops.imaging.signatures import has_image_extension
from prep_ops.sources.base import Row, Source
from prep_ops.sources.catalogues import FolderCatalogue, containers_of
from prep_ops.sources.lists.text import MAX_LINE, decode_caption
from prep_ops.sources.splits import folder_splits
from prep_ops.spec.sources import FolderSource


def open_source(settings: FolderSource, inputs: Inputs) -> Source:
    folder = FolderCatalogue(settings.path, inputs)
    splits = folder_splits(folder.branches, inputs)
    depth = int(splits is not None)  # Where top-level folders are splits, the classes lie below them.
    classes = sorted({branch[depth] for branch in folder.branches if len(branch) > depth})

    def uncaptioned() -> Iterator[tuple[Row, Found | None]]:
        labels = {name: number for number, name in enumerate(classes)}
        for file in (file for file in folder if has_image_extension(file.name)):
            *parents, _ = file.name.split("/")
            split = splits[parents[0]] if splits and parents else None
            label = labels[parents[depth]] if len(parents) > depth else None
            stem = file.name.rpartition(".")[0]
            caption = next(filter(None, map(folder.find, (f"{stem}.txt", f"{file.name}.txt", f"{stem}.TXT"))), None)
            yield folder.place(Row(file.name, None, {"path": file.name}, split, label)), caption

    def captioned(item: tuple[Row, Found | None]) -> Row:
        row, caption = item
        if caption is None:
            return row
        if caption.size > MAX_LINE:
            return row._replace(reason="bad_row", detail=f"{caption.name} is longer than 4 MiB")
        try:
            data = (
                ranged(join(settings.path, caption.name), caption.size).read(0, caption.size) if caption.size else b""
            )
        except OSError as error:
            return row._replace(reason="bad_row", detail=f"{caption.name}: {error.strerror}")
        return row._replace(text=decode_caption(data))

    def rows() -> Iterator[Row]:
        return thread_map(captioned, uncaptioned(), 16) if is_s3(settings.path) else map(captioned, uncaptioned())

    return Source(rows, containers_of(folder), classes)
