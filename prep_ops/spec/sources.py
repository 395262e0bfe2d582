"""The `source` section: one model for each family of kinds."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self, get_args

from pydantic import ConfigDict, model_validator

from prep_ops.errors import InputError
from prep_ops.spec.base import Call, Count, Delimiter, Encoding, ListFormat, Location, Pattern, Section, SplitName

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
]
SUBSETS: tuple[str, ...] = get_args(Subset)
_LOCATION_KEYS = ("path", "mirror", "images", "image_mirror")


class SourceSettings(Section):
    """The base of a kind of source. Give a subclass its keys as pydantic fields, and a method `rows`.

    Name the subclass in an entry point of the group `prep_ops.sources`, whose name is then the `kind`. A field of
    type `pathlib.Path` starts at the spec's folder.
    """

    kind: str
    split: SplitName | None = None
    """Read only the rows that the source puts in this split."""

    _reader: ClassVar[str] = "mappings"  # The module of `prep_ops.sources` that gives its rows.
    _revision: ClassVar[int] = 1  # Raise it when that reader is corrected, so that stored listings are read anew.
    _is_lossless: ClassVar[bool] = False  # Whether its LMDB defaults to the pictures as they are.

    def rows(self) -> Iterable[Mapping[str, Any]]:
        """Yield a mapping for each row, as the function of a `python` source does. It may also take `date`."""
        raise InputError(f"the source kind {self.kind!r} has no method `rows`")

    @property
    def _locations(self) -> dict[str, str]:
        return {}

    def _reading(self) -> dict[str, Any]:
        """The settings that a listing's key covers, beside what was read."""
        return {}


class UnloadedSource(SourceSettings):
    """The keys of another package's kind, before a build has loaded that package."""

    model_config = ConfigDict(extra="allow")


class BuiltInSource(SourceSettings):
    """A source whose files are fingerprinted, so that it is read only when they change."""

    @property
    def _locations(self) -> dict[str, str]:
        return {key: value for key in _LOCATION_KEYS if (value := getattr(self, key, None))}

    def _reading(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(_LOCATION_KEYS))


class Columns(BuiltInSource):
    text_column: str | None = None
    """The caption column. Found by its usual names when left out."""
    label_column: str | None = None
    """A column of class numbers or class names."""
    split_column: str | None = None
    """A column that names each row's split."""


class Table(Columns):
    path: Pattern | None = None
    """The list: a file, glob, `s3://` or `https://`. `{date}` becomes the as-of date."""
    dataset: str | None = None
    """A Hugging Face data set, such as `org/name` or `org/name@revision`, in place of `path`."""
    files: str = "*"
    """With `dataset`: a pattern that picks among its data files."""
    format: ListFormat | None = None
    """Found from the file when left out."""
    encoding: Encoding | None = None
    """Needed only for text that is not UTF-8, UTF-16 or Windows-1252."""
    delimiter: Delimiter | None = None
    """Found among tab, comma, semicolon and bar when left out."""
    columns: list[str] | None = None
    """Column names, for a file that has no header."""


class UrlTable(Table):
    url_column: str | None = None
    """The URL column. Found by its usual names when left out."""

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give either `path` or `dataset`")
        return self


class UrlsSource(UrlTable):
    """A list of image URLs."""

    _reader = "urls"

    kind: Literal["urls"]
    hash_column: str | None = None
    """A column of MD5, SHA-1, SHA-256 or SHA-512 hex digests that the downloads must match."""


class DownloadedSource(UrlTable):
    """A list of URLs whose images are already in a folder, each named by its URL's last segment."""

    _reader = "downloaded"

    kind: Literal["downloaded"]
    images: Location
    """The folder of images."""


class ManifestSource(Table):
    """A table of file names beside a folder of images. `path` may be a folder that holds `metadata.*` files."""

    _reader = "manifest"

    kind: Literal["manifest"]
    images: Location | None = None
    """The folder that file names start from; the manifest's own when left out."""
    image_column: str | None = None
    """The file name column. Found by its usual names when left out."""

    @model_validator(mode="after")
    def _has_path(self) -> Self:
        if self.path is None or self.dataset is not None:
            raise ValueError("a manifest needs `path`, and takes no `dataset`")
        return self


class FolderSource(BuiltInSource):
    """A folder of images. First-level subfolders are classes; a `.txt` beside an image is its caption."""

    _reader = "folder"

    kind: Literal["folder"]
    path: Location
    """A folder or `s3://` prefix."""


class PythonSource(SourceSettings):
    """Your own function, which yields a mapping for each row."""

    kind: Literal["python"]
    call: Call
    """The function, as `module:function`. The module is on the Python path or beside the spec."""
    arguments: dict[str, Any] = {}
    """Its keyword arguments. They are stored with each release, so give secrets in environment variables."""


class PmdSource(BuiltInSource):
    """One subset of the Public Multimodal Dataset."""

    _reader = "pmd.subsets"

    kind: Literal["pmd"]
    subset: Subset
    """The subset's name."""
    mirror: Location | None = None
    """A folder, `s3://` or HTTP prefix that holds the upstream files under their own names."""
    image_mirror: Location | None = None
    """For Open Images: a folder, `s3://` or HTTP prefix that holds `<split>/<id>.jpg`."""
    narratives: Literal["sentence", "paragraph"] = "sentence"
    """What one row of a Localized Narratives subset holds."""
    yfcc_list: Literal["pmd", "raw"] = "pmd"
    """Read YFCC100M from PMD's gated list or from the raw TSV."""


class ArraySource(BuiltInSource):
    """A small classification data set, downloaded from its publisher."""

    _reader = "classic"
    _is_lossless = True

    kind: Literal["mnist", "fashion", "kmnist", "cifar10"]
    mirror: Location | None = None
    """A folder, `s3://` or HTTP prefix that holds the upstream files under their own names."""


class ImageNetSource(BuiltInSource):
    """Downsampled ImageNet, as pickle or npz batches."""

    _reader = "imagenet"
    _is_lossless = True

    kind: Literal["imagenet8", "imagenet16", "imagenet32", "imagenet64"]
    path: Location
    """The folder that holds the unzipped batches."""


class CelebASource(BuiltInSource):
    """CelebA, in its original or Kaggle layout."""

    _reader = "celeba"

    kind: Literal["celeba"]
    path: Location
    """The folder that holds the lists and the images."""
    face_crop: bool = True
    """Keep only the usual 148-pixel square around the face."""


class WebDatasetSource(BuiltInSource):
    """WebDataset tars, such as img2dataset writes."""

    _reader = "webdataset"

    kind: Literal["webdataset"]
    path: Pattern
    """A tar, a glob or a folder of tars."""


class DatasetSource(Columns):
    """A `save_to_disk` or Parquet data set that holds its images."""

    _reader = "dataset"

    kind: Literal["dataset"]
    path: Pattern
    """A folder, file or glob."""
    image_column: str | None = None
    """The image column. Found by its usual names when left out."""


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
