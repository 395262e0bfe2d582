"""A folder of images."""

from collections.abc import Iterator

from prep_ops.concurrency import thread_map
from prep_ops.fetch.inputs import Inputs
from prep_ops.fetch.locations import Found, is_s3, join, ranged
from prep_ops.imaging.signatures import has_image_extension
from prep_ops.sources.base import SPLIT_ALIASES, Row, Source
from prep_ops.sources.catalogues import FolderCatalogue, containers_of
from prep_ops.sources.lists.text import MAX_LINE, decode_caption
from prep_ops.spec.sources import FolderSource


def open_source(settings: FolderSource, inputs: Inputs) -> Source:
    folder = FolderCatalogue(settings.path, inputs)

    def images() -> Iterator[Found]:
        return (file for file in folder if has_image_extension(file.name))

    def uncaptioned() -> Iterator[tuple[Row, Found | None]]:
        branches = {tuple(file.name.split("/")[:-1][:2]) for file in images()}
        # Top-level folders named train, val and test are splits, and the classes lie below them.
        depth = int(all(branch and branch[0].lower() in SPLIT_ALIASES for branch in branches))
        source.classes[:] = sorted({branch[depth] for branch in branches if len(branch) > depth})
        labels = {name: number for number, name in enumerate(source.classes)}
        for file in images():
            *parents, _ = file.name.split("/")
            split = SPLIT_ALIASES[parents[0].lower()] if depth else None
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

    source = Source(rows, containers_of(folder))
    return source
