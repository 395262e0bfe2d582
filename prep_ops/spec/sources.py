"""The `source` section: one model for each family of kinds."""

import codecs
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from prep_ops.spec.base import Count, Location, Pattern, Section, SplitName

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


class SourceSection(Section):
    split: SplitName | None = None
    """Read only the rows that the source puts in this split."""


class Columns(SourceSection):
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
    format: Literal["txt", "csv", "tsv", "json", "jsonl", "parquet"] | None = None
    """Found from the file when left out."""
    encoding: str | None = None
    """Needed only for text that is not UTF-8, UTF-16 or Windows-1252."""
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """Found among tab, comma, semicolon and bar when left out."""
    columns: list[str] | None = None
    """Column names, for a file that has no header."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError as error:
            raise ValueError(str(error)) from None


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

    kind: Literal["urls"]
    hash_column: str | None = None
    """A column of MD5, SHA-1, SHA-256 or SHA-512 hex digests that the downloads must match."""


class DownloadedSource(UrlTable):
    """A list of URLs whose images are already in a folder, each named by its URL's last segment."""

    kind: Literal["downloaded"]
    images: Location
    """The folder of images."""


class ManifestSource(Table):
    """A table of file names beside a folder of images. `path` may be a folder that holds `metadata.*` files."""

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


class FolderSource(SourceSection):
    """A folder of images. First-level subfolders are classes; a `.txt` beside an image is its caption."""

    kind: Literal["folder"]
    path: Location
    """A folder or `s3://` prefix."""


class PmdSource(SourceSection):
    """One subset of the Public Multimodal Dataset."""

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


class ArraySource(SourceSection):
    """A small classification data set, downloaded from its publisher."""

    kind: Literal["mnist", "fashion", "kmnist", "cifar10"]
    mirror: Location | None = None
    """A folder, `s3://` or HTTP prefix that holds the upstream files under their own names."""


class ImageNetSource(SourceSection):
    """Downsampled ImageNet, as pickle or npz batches."""

    kind: Literal["imagenet8", "imagenet16", "imagenet32", "imagenet64"]
    path: Location
    """The folder that holds the unzipped batches."""


class CelebASource(SourceSection):
    """CelebA, in its original or Kaggle layout."""

    kind: Literal["celeba"]
    path: Location
    """The folder that holds the lists and the images."""
    face_crop: bool = True
    """Keep only the usual 148-pixel square around the face."""


class WebDatasetSource(SourceSection):
    """WebDataset tars, such as img2dataset writes."""

    kind: Literal["webdataset"]
    path: Pattern
    """A tar, a glob or a folder of tars."""


class DatasetSource(Columns):
    """A `save_to_disk` or Parquet data set that holds its images."""

    kind: Literal["dataset"]
    path: Pattern
    """A folder, file or glob."""
    image_column: str | None = None
    """The image column. Found by its usual names when left out."""


class LmdbSource(SourceSection):
    """A multi-resolution LMDB with keys such as `256-00000`."""

    kind: Literal["lmdb"]
    path: Location
    """The database."""
    size: Count | None = None
    """The size to read; the largest when left out."""


class PickledLmdbSource(SourceSection):
    """An LMDB of pickled (planar pixels, label) pairs."""

    kind: Literal["pickled-lmdb"]
    path: Pattern
    """The database, or a glob of them. `train`, `val` or `test` in a name gives the split."""
    first_label: Literal[0, 1] = 1
    """The number of the first class in the database. The corpus counts from 0."""


Source = Annotated[
    UrlsSource
    | FolderSource
    | PmdSource
    | ManifestSource
    | DownloadedSource
    | ArraySource
    | ImageNetSource
    | CelebASource
    | WebDatasetSource
    | DatasetSource
    | LmdbSource
    | PickledLmdbSource,
    Field(discriminator="kind"),
]
LOSSLESS_SOURCES = (ArraySource, ImageNetSource, PickledLmdbSource)
