"""A table of file names beside a folder of images, or a Hugging Face imagefolder."""

import posixpath
import re
from collections.abc import Callable, Iterator

from prep_ops.errors import InputError
from prep_ops.fetch.inputs.inputs import InputFile, Inputs
from prep_ops.fetch.locations import (
    expand,
    find_file,
    is_http,
    is_pattern,
    join,
    split_at_archive,
    stays_inside,
    without_braces,
)
from prep_ops.sources.base import Row, Source, bad_row, below
from prep_ops.sources.labels import Labels, as_mark
from prep_ops.sources.lists.columns import Column, file_column
from prep_ops.sources.lists.formats import format_of
from prep_ops.sources.lists.reader import ListEntry, ListReader
from prep_ops.sources.splits import SPLIT_ALIASES, file_splits, refuse_unused_split_names, split_in_name
from prep_ops.sources.trees.layout import Layout
from prep_ops.sources.trees.names import Finder, Hints, as_path
from prep_ops.sources.trees.tree import File, Tree, open_tree
from prep_ops.spec.sources import FileTableSource

IMAGEFOLDER_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_SPLIT_FOLDER = re.compile(rf"(?:^|(?<=/))(_*(?:{'|'.join(SPLIT_ALIASES)})\d*)/", re.IGNORECASE)
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
Lists = dict[str, InputFile]  # By their paths from the last folder that `path` names outright.


def open_source(settings: FileTableSource, inputs: Inputs) -> Source:
    path = (settings.path or "").rstrip("/")
    if split_at_archive(path)[1]:
        tree, lists = _in_an_archive(path, settings, inputs)
    else:
        tree, lists = _in_a_folder(path, settings, inputs)
    source = Source(lambda: _Reader(settings, tree, lists()).rows(source), tree.containers)
    return source


def _none_found(path: str) -> InputError:
    return InputError(
        f"{path}: no such manifest, nor a folder that holds {' or '.join(IMAGEFOLDER_FILES)}; set `source.path` to "
        "the table of file names, and `source.images` to the pictures' folder"
    )


def _in_a_folder(path: str, settings: FileTableSource, inputs: Inputs) -> tuple[Tree, Callable[[], Lists]]:
    locations = expand(path)
    if locations and locations[0].startswith(f"{path}/"):
        locations = [location for location in locations if posixpath.basename(location) in IMAGEFOLDER_FILES]
    if not locations:
        raise _none_found(path)
    if is_http(path) and not settings.images:
        raise InputError(f"{path}: a manifest on the web needs `source.images`")
    names = [below(path, location) for location in locations]
    inputs.note(names, bool(settings.images))
    root = settings.images or locations[0].removesuffix(names[0]).rstrip("/")
    tree = open_tree(root, inputs, settings.ignore, settings.encoding)
    lists = dict(zip(names, map(inputs.file, locations), strict=True))
    return tree, lambda: lists


def _in_an_archive(path: str, settings: FileTableSource, inputs: Inputs) -> tuple[Tree, Callable[[], Lists]]:
    archive, inner = split_at_archive(path)
    parts = inner.split("/")
    is_a_folder = not is_pattern(inner) and not format_of(inner)
    ends = (at for at, part in enumerate(parts) if at == len(parts) - 1 or re.search(r"[*?\[{]", part))
    fixed = len(parts) if is_a_folder else next(ends)
    patterns = [f"**/{name}" for name in IMAGEFOLDER_FILES] if is_a_folder else without_braces("/".join(parts[fixed:]))
    holder = open_tree("/".join([archive, *parts[:fixed]]), inputs, settings.ignore, settings.encoding)
    inputs.note(patterns, bool(settings.images))

    def lists() -> Lists:
        if not (files := holder.matching(patterns)):
            raise _none_found(path)
        return {file.name: holder.as_input(file) for file in files}

    if settings.images in (None, holder.location):
        return holder, lists
    return open_tree(settings.images or "", inputs, settings.ignore, settings.encoding), lists


class _Reader:
    def __init__(self, settings: FileTableSource, tree: Tree, lists: Lists) -> None:
        self._settings, self._tree, self._lists = settings, tree, lists
        self._finder, self._layout, self._labels = Finder(tree), Layout(settings), Labels()
        self._has_exact_names, self._elsewhere, self._first_elsewhere = False, 0, ""
        self._folders: set[str] = set()  # Folders named like splits, which hold rows that have no split.
        self._names = {file.location: name for name, file in lists.items()}
        self._split_keys = {name: name if settings.split_by_name else posixpath.dirname(name) for name in lists}
        self._splits = file_splits(list(self._split_keys.values()))

    def rows(self, source: Source) -> Iterator[Row]:
        settings, tree = self._settings, self._tree
        has_splits = any(self._splits.values()) or "{split}" in (settings.layout or "")
        if len(set(self._splits.values())) == 1 and "{split}" not in (settings.layout or ""):
            refuse_unused_split_names(list(self._lists), settings)
        entries = ListReader(list(self._lists.values()), settings, file_column(settings.image_column), has_splits)
        if settings.class_columns:
            source.classes[:] = source.attributes[:] = settings.class_columns
        elif settings.layout and not settings.label_column:
            names = sorted({label for file in tree.pictures() if (label := self._layout.of(file.name).label)})
            source.classes[:], self._labels = map(tree.shown, names), Labels(names)
        for entry in entries.entries(source):
            yield entry if isinstance(entry, Row) else self._row(entry)
        self._refuse_unused_split_folders()
        if self._has_exact_names and self._elsewhere:
            source.warnings.append(
                f"some pictures ({self._elsewhere:,}) were not with the others, and were found in a subfolder, such "
                f"as {tree.shown(self._first_elsewhere)}; if those are the wrong ones, name them in `source.ignore`"
            )
        tree.use_all(self._names)
        source.warnings += tree.warnings(about_unused="the pictures that no row names")

    def _refuse_unused_split_folders(self) -> None:
        if self._settings.split_column is None and len(set(map(split_in_name, self._folders))) > 1:
            raise InputError(
                f"the pictures lie in folders named like splits ({', '.join(sorted(self._folders)[:8])}), and the spec "
                'does not say whether to follow that. Set `source.layout`, such as "{split}"; or `source.layout: ""` '
                "to put every row in `train`"
            )

    def _row(self, entry: ListEntry) -> Row:
        reference = entry.reference
        if isinstance(reference, int) or (isinstance(reference, float) and reference.is_integer()):
            reference = str(int(reference))
        if not isinstance(reference, str) or not reference.strip():
            return bad_row(entry.place, "no file name in `source.image_column`")
        listed = self._names[entry.file.location]
        split = entry.split or self._splits[self._split_keys[listed]]
        try:
            name, file = self._find(reference, entry, posixpath.dirname(listed), split)
        except ValueError:
            fault = f"{reference!r} is outside the image folder, which `source.images` names"
            return bad_row(entry.place, fault, reference)
        ref, placing = self._tree.shown(file.name) if file else name, self._layout.of(file.name if file else name)
        has_own_label = self._settings.label_column or self._settings.class_columns
        label = entry.label if has_own_label or not file else self._labels.of_name(placing.label)
        row = Row(ref, entry.text, {"path": ref, **entry.extra}, split or placing.split, label)
        if self._settings.class_columns:
            row = _with_marked_classes(row, entry, self._settings.class_columns)
        if not row.split and self._settings.layout is None:
            self._folders.update(_SPLIT_FOLDER.findall(ref))
        if row.reason:
            return row
        if not file:
            return row._replace(reason="missing_file", detail=f"{name} is not in the image folder (`source.images`)")
        self._tree.use(file)
        return self._tree.place_file(row, file)

    def _find(self, reference: str, entry: ListEntry, subfolder: str, split: str | None) -> tuple[str, File | None]:
        """Only files of the tree are ever given. Raises ValueError for a path that points out of it."""
        tree, top = self._tree, join(self._tree.location, "")
        given = as_path(reference).removeprefix(top)
        name = posixpath.normpath(given if self._settings.images else posixpath.join(subfolder, given))
        if stays_inside(name) and (file := tree.file(name)):
            self._has_exact_names = True
            return name, file
        if not _ABSOLUTE.match(given):
            beside = posixpath.dirname(entry.file.location)
            from_the_list = posixpath.normpath(join(beside, given)).replace(":/", "://", 1)
            if from_the_list.startswith(top) and (file := tree.file(from_the_list.removeprefix(top))):
                return name, file
            if not stays_inside(name):
                raise ValueError(name)
        file = self._search(posixpath.normpath(given), entry, subfolder, split)
        if _ABSOLUTE.match(given) and (not file or _is_another_file(given, file)):
            raise ValueError(name)
        if file and stays_inside(name) and "/" not in given and posixpath.dirname(file.name) != posixpath.dirname(name):
            self._elsewhere, self._first_elsewhere = self._elsewhere + 1, self._first_elsewhere or file.name
        return name, file

    def _search(self, given: str, entry: ListEntry, subfolder: str, split: str | None) -> File | None:
        """The `1.jpg` that a training list lacks is not the one in `test`."""
        if entry.folder:
            if file := self._finder.find(join(entry.folder, given), entry.place):
                return file
            file = self._finder.find(given, entry.place)  # The folders may have been merged into one.
            return None if not file or split_in_name(posixpath.dirname(file.name)) else file
        top, location = join(self._tree.location, ""), entry.file.location
        folder = posixpath.dirname(location.removeprefix(top)) if location.startswith(top) else ""
        hints = Hints(folder, bool(subfolder) and not self._settings.images, split, not entry.split)
        return self._finder.find(given, entry.place, hints)


def _with_marked_classes(row: Row, entry: ListEntry, columns: list[str]) -> Row:
    """A row that is in just one class has that as its label too."""
    marks = [as_mark(Column("class_columns", name).cell(entry.extra)) for name in columns]
    if None in marks:
        fault = f"its cell of {columns[marks.index(None)]!r} is missing, or is neither 0 nor 1"
        return bad_row(entry.place, f"{fault}; check `source.class_columns`", row.ref)
    attributes = "".join(map(str, marks))
    return row._replace(attributes=attributes, label=marks.index(1) if marks.count(1) == 1 else None)


def _is_another_file(path: str, file: File) -> bool:
    """A path from another machine may mean a file of the tree. One that is here may plainly be something else."""
    try:
        return bool((found := find_file(path)) and found.size != file.size)
    except (InputError, ValueError):
        return True
