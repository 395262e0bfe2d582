"""The built-in kinds of the `source` section: one model for each family."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from prep_ops.spec.base import (
    NAME_PATTERN,
    Call,
    Count,
    Delimiter,
    Encoding,
    FolderLayout,
    ListFormat,
    Location,
    Pattern,
    SplitName,
)
from prep_ops.spec.source_base import SourceSettings

Subset = Literal[
    "coco",
    "sbu_captions",
    "localized_narratives__openimages",
    "localized_narratives__flickr30k",
    "localized_narratives__ADE20k",
    "localized_narratives__coco",
    "visual_genome",
    "conceptual_12m",
    "red_caps",
    "yfcc100m",
    "conceptual_captions",
    "wit",
]
Parent = Annotated[str, Field(pattern=NAME_PATTERN.replace("$", r"(@([\w-]+|\{date\}))?$"))]
SUBSETS: tuple[str, ...] = get_args(Subset)
_LOCATION_KEYS = ("path", "mirror", "images", "image_mirror")


class BuiltInSource(SourceSettings):
    """A source whose files are fingerprinted, so that it is read only when they change."""

    @property
    def _locations(self) -> dict[str, str]:
        return {key: value for key in _LOCATION_KEYS if (value := getattr(self, key, None))}

    @property
    def _is_dated(self) -> bool:
        return any("{date}" in location for location in self._locations.values())

    def _reading(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(_LOCATION_KEYS))


class Columns(BuiltInSource):
    _revision = 2

    text_column: str | None = None
    """The caption column, or `column.field` for a field inside one. Found by its usual names when left out."""
    label_column: str | None = None
    """A column of class numbers or class names."""
    split_column: str | Literal[False] | None = None
    """A column that names each row's split. With `false`, one that seems to is only metadata."""


class DataSet(Columns):
    dataset: str | None = None
    """A Hugging Face data set, such as `org/name` or `org/name@revision`, in place of `path`."""
    files: str = "*"
    """With `dataset`: a pattern that picks among its data files."""
    config: str | None = None
    """Which config to read, of a Hugging Face data set that has several. Its default one when left out."""


class Table(DataSet):
    path: Pattern | None = None
    """The list: a file, folder, glob or brace range, on disk, in a bucket or on the web. `{date}` is the as-of date."""
    format: ListFormat | None = None
    """Found from the file when left out."""
    encoding: Encoding | None = None
    """Needed for text that is not UTF-8 and has no byte-order mark."""
    delimiter: Delimiter | None = None
    """Found among tab, comma, semicolon and bar when left out."""
    columns: list[str] | None = None
    """Column names, for a file that has no header."""
    records: str | None = None
    """In a JSON object that holds several lists: the name of the one to read."""
    split_by_name: bool | None = None
    """Take each row's split from the name of its list. Lists named like `train.csv` and `val.csv` must say."""


class Folders(BuiltInSource):
    layout: FolderLayout | None = None
    """What each level of folders means, such as `"pets/{split}/{label}"`. See [Folders](sources.md#folders)."""
    split_folders: dict[str, SplitName] = {}
    """The split of each folder that does not have a split's usual name, such as `{val2017: validation}`."""
    not_classes: list[str] = []
    """Folders that stand where classes do, and whose pictures have no label."""
    ignore: list[str] = []
    """Patterns for pictures to pass over, such as `"*-masklabel.png"` or `"masks/*"`."""


def _require_one_place(settings: "UrlTable | DatasetSource") -> None:
    if (settings.path is None) == (settings.dataset is None):
        raise ValueError("give either `path` or `dataset`")


class UrlTable(Table):
    url_column: str | None = None
    """The URL column. Found by its usual names when left out."""

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        _require_one_place(self)
        return self


class UrlsSource(UrlTable):
    """A list of image URLs."""

    _reader = "urls"

    kind: Literal["urls"]
    hash_column: str | None = None
    """A column of MD5, SHA-1, SHA-256 or SHA-512 digests, in hex or base64, that the downloads must match."""


class DownloadedSource(UrlTable):
    """A list of URLs whose images are already in a folder, each named by its URL's last segment."""

    _reader = "downloaded"

    kind: Literal["downloaded"]
    images: Location
    """The folder of images."""


class FileTableSource(Folders, Table):
    """A table of file names beside a folder of images. `path` may be a folder that holds `metadata.*` files."""

    _reader = "file_table"
    _revision = 2

    kind: Literal["manifest"]
    images: Location | None = None
    """The folder, zip or tar that holds the pictures; the manifest's own when left out."""
    image_column: str | None = None
    """The file name column. Found by its usual names when left out."""
    class_columns: list[str] = []
    """A column of 0 and 1 for each class. They become `attributes`, and the `label` of a row that is in just one."""

    @model_validator(mode="after")
    def _has_path(self) -> Self:
        if self.path is None or self.dataset is not None:
            raise ValueError("a manifest needs `path`, and takes no `dataset`")
        return self


class FolderSource(Folders):
    """A folder of images, or a zip or tar of one. Subfolders are classes; a `.txt` beside an image is its caption."""

    _reader = "folder"
    _revision = 2

    kind: Literal["folder"]
    path: Location
    """A folder or a bucket's prefix; or a zip or tar, a folder inside one, or a glob of them."""
    caption_files: list[Annotated[str, AfterValidator(lambda extension: extension.lstrip(".").lower())]] = [
        "txt",
        "caption",
    ]
    """The extensions of caption files, in order of preference. `[]` for none."""
    caption_folder: str | None = None
    """The name of a folder that holds the caption files, where they are not beside the pictures."""
    json_files: bool = False
    """Add the fields of the `.json` beside each picture to its metadata."""
    text_column: str | None = None
    """With `json_files`: the field that holds the caption. Else a caption file, else a field of a usual name."""
    label_column: str | None = None
    """With `json_files`: a field of class numbers or class names."""
    split_column: str | Literal[False] | None = None
    """With `json_files`: a field that names each picture's split. With `false`, one that seems to is only metadata."""
    encoding: Encoding | None = None
    """Of caption files that have no byte-order mark, and of file names that are not UTF-8."""

    @model_validator(mode="after")
    def _fields_need_files(self) -> Self:
        if (self.text_column or self.label_column or self.split_column) and not self.json_files:
            raise ValueError("the keys that end in `_column` name fields of JSON files; set `json_files: true`")
        return self


class PythonSource(SourceSettings):
    """Your own function, which yields a mapping for each row."""

    kind: Literal["python"]
    call: Call
    """The function, as `module:function`. The module is on the Python path or beside the spec."""
    arguments: dict[str, Any] = {}
    """Its keyword arguments. Releases record them, but for those with names such as `password` or `token`."""


class PmdSource(BuiltInSource):
    """One subset of the Public Multimodal Dataset."""

    _reader = "pmd.subsets"

    kind: Literal["pmd"]
    subset: Subset
    """The subset's name."""
    mirror: Location | None = None
    """A folder, or a prefix in a bucket or on the web, that holds the upstream files under their own names."""
    image_mirror: Location | None = None
    """For Open Images: a folder, or a prefix in a bucket or on the web, that holds `<split>/<id>.jpg`."""
    narratives: Literal["sentence", "paragraph"] = "sentence"
    """What one row of a Localized Narratives subset holds."""
    yfcc_list: Literal["pmd", "raw"] = "pmd"
    """Read YFCC100M from PMD's gated list or from the raw TSV."""
    languages: Annotated[list[str], Field(min_length=1)] | Literal["all"] = ["en"]
    """For WIT: the Wikipedias to read, by their codes."""


class CorporaSource(BuiltInSource):
    """The kept rows of other corpora in the store, whose pictures it shares. See [Unions and subsets](unions.md)."""

    model_config = ConfigDict(serialize_by_alias=True)

    kind: Literal["corpora"]
    parents: Annotated[list[Parent], Field(alias="from", min_length=1)]
    """Its parents: names, which follow `latest`; or `name@date` and `name@release`, which are fixed."""
    skip_missing: bool = False
    """Leave out the parents that have no release yet, with a warning."""

    def _reading(self) -> dict[str, Any]:
        return {"split": self.split}

    @property
    def _is_dated(self) -> bool:
        return any("{date}" in ref for ref in self.parents)

    @property
    def followed(self) -> list[str]:
        """The parents that are not fixed to one release."""
        refs = (ref.partition("@") for ref in self.parents)
        return list(dict.fromkeys(name for name, _, which in refs if which in ("", "latest", "{date}")))


class ArraySource(BuiltInSource):
    """A small classification data set, downloaded from its publisher."""

    _reader = "classic"
    _is_benchmark = True
    _is_lossless = True

    kind: Literal["mnist", "fashion", "kmnist", "cifar10"]
    mirror: Location | None = None
    """A folder, or a prefix in a bucket or on the web, that holds the upstream files under their own names."""


class ImageNetSource(BuiltInSource):
    """Downsampled ImageNet, as pickle or npz batches."""

    _reader = "imagenet"
    _is_benchmark = True
    _is_lossless = True

    kind: Literal["imagenet8", "imagenet16", "imagenet32", "imagenet64"]
    path: Location
    """The folder that holds the unzipped batches."""


class CelebASource(BuiltInSource):
    """CelebA, in its original or Kaggle layout."""

    _reader = "celeba"
    _is_benchmark = True

    kind: Literal["celeba"]
    path: Location
    """The folder that holds the lists and the images."""
    face_crop: bool = True
    """Keep only the usual 148-pixel square around the face."""


class WebDatasetSource(BuiltInSource):
    """WebDataset tars, such as img2dataset writes."""

    _reader = "webdataset"
    _revision = 2

    kind: Literal["webdataset"]
    path: Pattern
    """A tar, or a folder, glob or brace range of them, such as `tars/{00000..00099}.tar`."""
    image_members: list[str] = []
    """Patterns for the pictures to take from each sample, such as `left.jpg`. Else all but masks and the like."""
    text_member: str | None = None
    """The member that holds the caption, such as `short.txt`. Else `txt`, or the only text member."""
    text_column: str | None = None
    """The field of each sample's JSON that holds the caption, in place of a text member."""
    label_column: str | None = None
    """A field of each sample's JSON that holds a class number or name, in place of `cls`."""
    split_column: str | Literal[False] | None = None
    """A field of each sample's JSON that names its split. With `false`, one that seems to is only metadata."""
    encoding: Encoding | None = None
    """Of captions that have no byte-order mark, and of member names that are not UTF-8."""


class DatasetSource(DataSet):
    """A `save_to_disk` or Parquet data set that holds its images."""

    _reader = "dataset"

    kind: Literal["dataset"]
    path: Pattern | None = None
    """A folder, file, glob or brace range."""
    image_column: str | None = None
    """The column of pictures, or of lists of them. Found by its usual names when left out."""

    @model_validator(mode="after")
    def _one_data_set(self) -> Self:
        _require_one_place(self)
        return self


class LmdbSource(BuiltInSource):
    """A multi-resolution LMDB with keys such as `256-00000`."""

    _reader = "lmdb_resized"

    kind: Literal["lmdb"]
    path: Location
    """The database."""
    size: Count | None = None
    """The size to read; the largest when left out."""


class PickledLmdbSource(BuiltInSource):
    """An LMDB of pickled (planar pixels, label) pairs."""

    _reader = "lmdb_pickled"
    _is_lossless = True

    kind: Literal["pickled-lmdb"]
    path: Pattern
    """The database, or a glob of them. `train`, `val` or `test` in a name gives the split."""
    first_label: Literal[0, 1] = 1
    """The number of the first class in the database. The corpus counts from 0."""
