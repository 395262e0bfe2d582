"""Which kind of source a location is, and with which keys."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from prep_ops.errors import InputError
from prep_ops.fetch.containers.archives import is_zip
from prep_ops.fetch.inputs.inputs import InputFile, Inputs
from prep_ops.fetch.locations import find_file, has_archive_suffix, is_http, is_pattern, join, matches
from prep_ops.imaging.signatures import has_image_extension, is_picture
from prep_ops.sources.base import below
from prep_ops.sources.guessing import tables
from prep_ops.sources.guessing.tables import Keys, read_head
from prep_ops.sources.kinds.file_table import IMAGEFOLDER_FILES
from prep_ops.sources.lists.formats import FORMATS, format_of
from prep_ops.sources.lists.text import decompressed
from prep_ops.sources.passed_over import extension
from prep_ops.sources.splits import are_named_as_splits, split_in_name
from prep_ops.sources.trees.data_files import may_hold_rows
from prep_ops.sources.trees.folder_keys import folder_keys, mask_patterns
from prep_ops.sources.trees.names import Finder
from prep_ops.sources.trees.tree import File, Tree, open_tree, stem

# What a file's name gives away, most telling first.
_SIGNS = (
    (r"(^|/)list_eval_partition\.(txt|csv)$", ("celeba",)),
    (r"(^|/)(train_data_batch_\d+|val_data)(\.npz)?$", ("imagenet64", "imagenet32", "imagenet16", "imagenet8")),
    (r"(^|/)data\.mdb$|\.lmdb$", ("lmdb", "pickled-lmdb")),
)
_OF_ANNOTATIONS = re.compile(r"annot\w*|labels?|meta\w*|captions?|splits?|lists?|\w*te?xt", re.IGNORECASE)
_VARYING = re.compile(r"\d+|(^__|(?<![a-z]))(train(ing)?|val(id(ation)?)?|test(ing)?|dev)(?![a-z])", re.IGNORECASE)
_SYNSET = re.compile(r"n\d{8}\.")  # ImageNet has a tar for each class.
_FEW_PICTURES = 10  # As a data set's card may show.
_MOST_TABLES = 30
_MOST_IN_BRACES = 8


def proposals(source: str, files: list[str], inputs: Inputs) -> Iterator[Keys]:
    """Settings of `source` to try, the likeliest first."""
    for pattern, kinds in _SIGNS:
        if any(re.search(pattern, file) for file in files):
            yield from ({"kind": kind, "path": source} for kind in kinds)
            return
    if not files:  # A folder inside an archive.
        yield _of_a_tree(open_tree(source, inputs))
    elif files == [source]:
        file = inputs.file(source, by_content=False)
        yield _of_archives(source, files, inputs) if _is_an_archive(file) else _of_a_table(file, inputs)
    else:
        yield from _of_many_files(source, files, inputs)


def _of_many_files(source: str, files: list[str], inputs: Inputs) -> Iterator[Keys]:
    archives = [file for file in files if has_archive_suffix(file) and not format_of(file)]
    lists = [file for file in files if format_of(file) and may_hold_rows(file)]
    pictures = list(filter(has_image_extension, files))
    are_few = len(pictures) <= _FEW_PICTURES
    if are_few and archives and _bytes_of(archives) > _bytes_of(pictures):
        yield _of_archives(source, archives, inputs)
    listed = _of_lists(source, lists, inputs) if are_few else None
    if listed and (listed["kind"] == "dataset" or not pictures):
        yield listed
    if files[0].startswith(join(source, "")) and any((tree := open_tree(source, inputs)).pictures()):
        keys = _of_a_tree(tree)
        # A few pictures that no table or file describes, beside a list of URLs, are only illustrations.
        yield listed if listed and keys["kind"] == "folder" and "json_files" not in keys else keys
    yield from ({"kind": kind, "path": source} for kind in ("urls", "manifest"))


def _bytes_of(files: list[str]) -> int:
    return sum(found.size for found in map(find_file, files[:_MOST_TABLES]) if found) or any(map(is_http, files))


def _is_an_archive(file: InputFile) -> bool:
    """A zip of one file is a compressed list."""
    with file.open() as stream:
        start = stream.read(512)
    try:
        with decompressed(file) as stream:
            inner = stream.read(512)
    except InputError as error:
        return is_zip(start) and "spreadsheet" not in str(error)
    return inner[257:262] == b"ustar" or (is_zip(start) and is_picture("", inner))


def _of_archives(source: str, archives: list[str], inputs: Inputs) -> Keys:
    keys = _of_a_tree(first := open_tree(archives[0], inputs))
    if extension(archives[0]) != "zip" and _holds_samples(first, keys, source, archives):
        return {"kind": "webdataset", "path": source, **{key: keys[key] for key in keys.keys() & {"split_column"}}}
    if len(archives) == 1:
        return keys
    if not is_pattern(source):
        source = join(source, _pattern([below(source, each) for each in archives], [], f"*.{extension(archives[0])}"))
    return _of_a_tree(open_tree(source, inputs))


def _holds_samples(first: Tree, keys: Keys, source: str, archives: list[str]) -> bool:
    """Tars are WebDataset's, unless they have what only a folder has."""
    kinds = {extension(file.name) for file in first.others()}
    if "cls" in kinds:
        return True
    if keys["kind"] != "folder" or keys["layout"] or {"caption_folder", "caption_files"} & keys.keys():
        return False
    if any(not pattern.startswith("*.") for pattern in keys.get("ignore", ())):  # A mask that is not a named field.
        return False
    if archives == [source]:
        return any("/" not in file.name or "." in stem(posixpath.basename(file.name)) for file in first.pictures())
    names = [posixpath.basename(each) for each in archives]
    are_classes = len({_VARYING.sub("", name) for name in names}) > 1 or all(map(_SYNSET.match, names))
    return bool(kinds) or not are_classes


def _of_lists(source: str, lists: list[str], inputs: Inputs) -> Keys | None:
    """A folder or pattern of tables that hold pictures, or their URLs."""
    for location in sorted(lists, key=lambda each: FORMATS.index(format_of(each) or ""))[:_MOST_TABLES]:
        with suppress(InputError):
            head = read_head(inputs.file(location, by_content=False))
            if keys := tables.bytes_keys(head):
                return {"kind": "dataset", "path": source, **keys}
            if keys := tables.url_keys(head):
                splits = _by_name([below(source, each) for each in lists], keys)
                return {"kind": "urls", "path": source, **keys, **splits}
    return None


def _by_name(names: list[str], keys: Keys) -> Keys:
    return {"split_by_name": True} if are_named_as_splits(names) and "split_column" not in keys else {}


def _of_a_table(file: InputFile, inputs: Inputs) -> Keys:
    """Pictures that are at hand come before those that must be fetched."""
    head, path = read_head(file), file.location
    if keys := tables.bytes_keys(head):
        return {"kind": "dataset", "path": path, **keys}
    urls = tables.url_keys(head)
    if not is_http(path) and (tables.names_files(head) or not urls):
        folder = posixpath.dirname(path)
        for top in [folder] + [posixpath.dirname(folder)] * bool(_OF_ANNOTATIONS.fullmatch(posixpath.basename(folder))):
            (tree := open_tree(top, inputs)).ignore(mask_patterns(tree))
            if keys := tables.file_keys(head, file, Finder(tree)):
                return _file_table(path, top if top != folder else None, keys, tree)
    if urls or not head.records:
        return {"kind": "urls", "path": path, **(urls or {})}
    raise InputError(
        f"{path}: no column holds URLs, pictures, or the names of pictures near it. If it names pictures, write a spec "
        "with `source.kind: manifest`, this file as `source.path`, their folder as `source.images`, and the column as "
        f"`source.image_column`. Its columns are {', '.join(head.names[:20])}"
    )


def _file_table(path: str, images: str | None, keys: Keys, tree: Tree) -> Keys:
    """Folders give only what the table does not."""
    of_folder = folder_keys(tree, has_captions="text_column" in keys)
    layout = of_folder["layout"]
    if "label_column" in keys or "class_columns" in keys:
        layout = re.sub(r"(\{repeats\}_)?\{label\}", "*", layout)
    if "split_column" in keys:
        layout = layout.replace("{split}", "*")
    wanted = ["ignore"] + ["layout", "split_folders", "not_classes"] * ("{" in layout)
    of_folder = of_folder | {"layout": layout[: layout.rfind("}") + 1]}
    where = {"path": path} | ({"images": images} if images else {})
    return {"kind": "manifest", **where, **keys, **{key: of_folder[key] for key in wanted if key in of_folder}}


def _of_a_tree(tree: Tree) -> Keys:
    """A table of the pictures is read where it says more than their folders and caption files do."""
    of_folder, finder = folder_keys(tree), Finder(tree)
    families, captioned = defaultdict[str, list[File]](list), 0
    for file in tree.others():
        if tree.is_beside_a_picture(file.name):
            captioned += extension(file.name) in ("txt", "caption", "json") and of_folder.get("caption_files") != []
        elif format_of(file.name) and may_hold_rows(file.name) and "submission" not in file.name.lower():
            families[_VARYING.sub("*", glob.escape(file.name))].append(file)
    is_described = "caption_folder" in of_folder or 2 * captioned > sum(1 for _ in tree.pictures())
    found = []
    for pattern, files in sorted(families.items(), key=lambda item: -sum(file.size for file in item[1]))[:_MOST_TABLES]:
        is_metadata = posixpath.basename(pattern) in IMAGEFOLDER_FILES
        if is_metadata or not is_described:
            with suppress(InputError):
                keys = _of_a_family(tree, finder, files, pattern)
                gives = [key in keys for key in ("text_column", "label_column", "split_column", "split_by_name")]
                gives[1] |= "class_columns" in keys
                gives[1] &= "{label}" not in of_folder["layout"] or is_metadata
                gives[3] &= "{split}" not in of_folder["layout"]
                found += [([is_metadata, *gives], keys)] * bool(keys and (is_metadata or any(gives)))
    return max(found, key=lambda each: each[0])[1] if found else {"kind": "folder", "path": tree.location, **of_folder}


def _of_a_family(tree: Tree, finder: Finder, files: list[File], pattern: str) -> Keys:
    """Tables whose names differ only in numbers and splits."""
    names = [file.name for file in files]
    example = next((file for file in files if split_in_name(file.name) == "train"), files[0])
    first = tree.as_input(example)
    head = read_head(first)
    path = join(tree.location, _pattern(names, [file.name for file in tree.others()], pattern))
    if keys := tables.file_keys(head, first, finder, posixpath.dirname(example.name)):
        is_beside = all("/" not in name for name in names) or (
            len(names) > 1 and "*" in pattern.partition("/")[0] and "{" not in path
        )
        keys |= _by_name([posixpath.basename(name) for name in names], keys)
        return _file_table(path, None if is_beside else tree.location, keys, tree)
    if keys := tables.downloaded_keys(head, finder):
        return {"kind": "downloaded", "path": path, "images": tree.location, **keys, **_by_name(names, keys)}
    return {}


def _pattern(names: list[str], among: list[str], wildcards: str) -> str:
    """The shortest way to name just these files."""
    if len(names) == 1:
        return names[0]
    if [name for name in sorted({*names, *among}) if matches(name, wildcards)] == sorted(names):
        return wildcards
    if len(names) > _MOST_IN_BRACES:
        return f"**/{posixpath.basename(wildcards)}"
    folder = posixpath.commonpath(names)
    return posixpath.join(folder, "{" + ",".join(name.removeprefix(folder).lstrip("/") for name in names) + "}")
