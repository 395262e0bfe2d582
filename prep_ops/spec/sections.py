"""The sections of a spec, other than its source."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from prep_ops.spec.access import Header, HeaderName, HostName
from prep_ops.spec.base import Count, Location, Section, Share, SplitName, Sql

Size = Annotated[int, Field(gt=0, le=8192, strict=True)] | Literal["native"]
_MOST_HOURS = 10**6  # Much more overflows the clocks that Airflow counts with.
ExportFormat = Literal["lmdb", "pmd", "webdataset", "parquet", "pickled-lmdb", "imagefolder", "kohya"]


class Download(Section):
    timeout: Annotated[float, Field(gt=0)] = 30
    """Seconds for one attempt at one URL, redirects included."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """Further attempts, within one build, after a transient failure."""
    retry_after_hours: Annotated[float, Field(ge=0)] = 20
    """The wait before a later build tries a transient failure again. It doubles each time."""
    max_attempts: Count = 5
    """The builds that try one URL before it is left to `--retry-failed`."""
    allow_private_hosts: bool = False
    """Fetch from loopback, private and link-local addresses too."""
    max_bytes: Annotated[int, Field(gt=0, le=2**30)] = 64 * 2**20
    """The largest image file that is read, from any source."""
    max_redirects: Annotated[int, Field(ge=0, le=30)] = 5
    """Redirects followed for one URL."""
    connections: Count = 256
    """Requests in flight in one task."""
    per_host: Count = 16
    """Requests in flight to one host in one task."""
    host_limits: dict[HostName, Count] = {}
    """The most connections to each named host, from all of a run's download tasks together."""
    host_megabits: dict[HostName, Annotated[float, Field(gt=0)]] = {}
    """The most megabits a second, on average, from each named host, for all of a run's download tasks together."""
    headers: dict[HostName, dict[HeaderName, Header]] = {}
    """Headers to send to each named host, and to no other."""
    robots: bool = True
    """Obey robots.txt."""
    opt_out: list[str] = ["noai", "noimageai", "noindex", "noimageindex", "none"]
    """The `X-Robots-Tag` directives that drop an image. So does `tdm-reservation: 1`, unless this is empty."""
    contact: Annotated[str, Field(pattern=r"^[ -~]+$")] | None = None
    """An address or URL added to the user agent, so that site owners can reach you."""


class Images(Section):
    to_srgb: bool = True
    """Convert pictures that have another colour profile to sRGB, as a viewer does."""
    max_pixels: Count = 80_000_000
    """Pictures whose header claims more pixels are dropped unread."""
    keep: Literal["original", "shrunk"] = "original"
    """With `shrunk`, the store gets [a small picture](pictures.md#storing-less) in place of each original."""
    short_side: Count | None = None
    """With `keep: shrunk`: the most pixels of a kept picture's shorter side."""
    max_side: Count | None = None
    """Shrink longer pictures to this side: with `keep: shrunk` in the store, and otherwise in shards and exports."""
    quality: Annotated[int, Field(ge=1, le=100)] = 90
    """With `keep: shrunk`: the JPEG quality of kept pictures."""
    reencode: Literal["auto", "jpeg", "png"] = "auto"
    """The format of new bytes. `auto` is JPEG for a shrunk picture or an uncropped JPEG or HEIC, and PNG otherwise."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.keep == "shrunk" and not (self.short_side or self.max_side):
            raise ValueError("`keep: shrunk` needs `short_side` or `max_side`")
        if self.keep != "shrunk" and (self.short_side or self.quality != Images.model_fields["quality"].default):
            raise ValueError("`short_side` and `quality` are for `keep: shrunk`")
        return self


class Filters(Section):
    model_config = ConfigDict(serialize_by_alias=True)  # In the code, `max_side` only ever shrinks a picture.
    min_side: Count | None = None
    """Drop pictures whose shorter side is less."""
    longest_side: Count | None = Field(None, alias="max_side")
    """Drop pictures whose longer side is more."""
    max_aspect_ratio: Annotated[float, Field(ge=1)] | None = None
    """Drop pictures whose longer side over their shorter is more."""
    min_text_length: Count | None = None
    """Drop rows whose caption has fewer characters."""
    max_text_length: Count | None = None
    """Drop rows whose caption has more characters."""
    placeholder_after: Annotated[int, Field(ge=2, strict=True)] | None = 5
    """Drop a picture as `placeholder` once one host gives it for this many URLs. `null` keeps such pictures."""
    where: dict[Annotated[str, Field(min_length=1, max_length=100)], Sql] = {}
    """Named SQL conditions that a row must meet. See [Curating](curating.md#rules)."""


class Shards(Section):
    max_rows: Count = 50_000
    """Rows in one shard. A shard also ends with its part, and at 2 GB."""


class Resized(Section):
    sizes: Annotated[list[Size], Field(min_length=1)] | Size = [128, 256]
    """Sizes in pixels. `native` is the picture's own size."""
    format: Literal["jpeg", "png", "webp"] = "jpeg"
    """PNG is lossless, and is the default when `sizes` is `native`."""
    quality: Annotated[int, Field(ge=1, le=100)] = 95
    """For JPEG and WebP."""
    resample: Literal["lanczos", "bicubic", "bilinear", "box", "nearest"] = "lanczos"
    """The resize filter."""
    shape: Literal["crop", "keep_ratio", "pad", "bucket"] = "crop"
    """Centre square; shorter side to the size; whole picture on a white square; or aspect-ratio bucket."""
    step: Annotated[int, Field(ge=8, le=512)] | None = None
    """For `shape: bucket`: both sides are multiples of this, and the area is at most the size squared."""
    upscale: bool = True
    """Enlarge pictures that are smaller than the size."""

    @model_validator(mode="before")
    @classmethod
    def _native_is_lossless(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("sizes") in ("native", ["native"]):
            return {"format": "png", **data}
        return data

    @field_validator("sizes")
    @classmethod
    def _canonical_order(cls, sizes: Any) -> list[int | str]:
        return sorted(set(sizes if isinstance(sizes, list) else [sizes]), key=lambda size: str(size).zfill(4))

    @property
    def size_list(self) -> list[int | str]:
        return list(self.sizes) if isinstance(self.sizes, list) else [self.sizes]

    @property
    def pixel_sizes(self) -> list[int]:
        return [size for size in self.size_list if isinstance(size, int)]

    def within(self, images: Images, whose: str = "") -> "Resized":
        """With no size beyond what is kept of shrunk pictures, from which a size may have to be made again."""
        most, key = min((side, key) for key in ("short_side", "max_side") if (side := getattr(images, key)))
        if not (too_large := [size for size in self.size_list if isinstance(size, str) or size > most]):
            return self
        if "sizes" in self.model_fields_set:
            raise ValueError(
                f"resized.sizes: {too_large[0]} asks for more pixels than `images.{key}: {most}` keeps{whose}. "
                f"Leave that size out, or raise `{key}`; pictures that are already stored then need a refetch "
                "(--refetch)"
            )
        return self.model_copy(update={"sizes": sorted({min(int(size), most) for size in self.size_list})})


class Gates(Section):
    min_yield: Share = 0.5
    """The least share of rows that must be kept, not counting rows dropped on purpose."""
    max_shrink: Share = 0.1
    """The largest share of `latest`'s rows that a build may have fewer."""
    max_caption_loss: Share = 0.2
    """How far the share of rows with a caption may fall, as a part of that share in `latest`."""
    max_label_loss: Share = 0.2
    """The same for rows with a label."""
    max_split_loss: Share = 0.5
    """The largest share of any one of `latest`'s splits that a build may lose."""
    max_class_loss: Share = 0
    """The largest share of `latest`'s classes that may be left with no row."""
    max_caption_collapse: Share = 0.2
    """How far the share of rows that have the commonest caption may rise above that share in `latest`."""
    on_refusal: Literal["fail", "ask"] = "fail"
    """With `ask`, a refused run waits in Airflow's Required Actions for a person to approve or reject it."""
    approval_hours: Annotated[float, Field(gt=0, le=_MOST_HOURS)] = 12
    """How long it waits before it fails."""


class Export(Section):
    format: ExportFormat
    """What to write."""
    out: Location
    """A path, or a prefix in a bucket."""
    split: SplitName | None = None
    """One split. When left out: `train` for `kohya` and the two LMDB formats, else all."""
    size: Size | None = None
    """Export this size of `resized`, not the originals (for `lmdb`: not every size)."""
    captions: bool = False
    """For `lmdb`: also write each picture's captions. For `imagefolder`: also write a `.txt` beside each picture."""
    shard_rows: Count | None = None
    """For `webdataset`, `parquet` and `pmd`: the rows in one file."""
    shuffle: Annotated[int, Field(strict=True)] | None = None
    """A seed. The rows are written in a random order that follows from it, and not in source order."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.out.startswith(("http://", "https://")):
            raise ValueError("`out` must be a path, or a prefix in a bucket")
        if self.captions and self.format not in ("lmdb", "imagefolder"):
            raise ValueError(
                "`captions` is for lmdb and imagefolder; pmd, webdataset, parquet and kohya always hold captions"
            )
        if self.shard_rows and self.format not in ("webdataset", "parquet", "pmd"):
            raise ValueError(f"`shard_rows` is for webdataset, parquet and pmd; {self.format} is not cut into shards")
        return self


class Retention(Section):
    keep_last: Count = 5
    """`gc` keeps this many of the newest releases."""
    keep_days: Annotated[float, Field(ge=0)] = 30
    """`gc` keeps every release that was made, or was the newest, in this many days."""


class Watch(Section):
    interval: Annotated[float, Field(ge=1)] = 60
    """Seconds between looks at the source."""
    path: Location | None = None
    """What to watch, such as a marker file, when it is not the source itself."""


class Notify(Section):
    notifier: Annotated[str, Field(pattern=r"^\w+(\.\w+)+$")]
    """The import path of an Airflow notifier class."""
    arguments: dict[str, Any] = {}
    """Its keyword arguments."""


class Airflow(Section):
    paused: bool | None = None
    """Create the DAG paused. Airflow's own setting applies when left out."""
    retries: Annotated[int, Field(ge=0)] = 3
    """Retries of a failed task."""
    retry_delay: Annotated[float, Field(ge=0, le=_MOST_HOURS * 3600)] = 60
    """Seconds before the first retry. The wait doubles each time."""
    timeout_hours: Annotated[float, Field(gt=0, le=_MOST_HOURS)] = 12
    """The time limit of one try of one task."""
    max_tasks: Annotated[int, Field(gt=0, le=1024)] = 256
    """Mapped tasks for one step. More parts than this share tasks."""
    max_downloads: Count = 4
    """Download tasks that run at once. Each has its own `download.per_host`."""
    aws_conn_id: str | None = None
    """The Airflow connection for S3. Else `$PREP_OPS_AWS_CONN_ID`, else boto3's usual chain."""
    gcp_conn_id: str | None = None
    """The connection for `gs://`. Else `$PREP_OPS_GCP_CONN_ID`, else the machine's own keys."""
    wasb_conn_id: str | None = None
    """The connection for `az://`. Else `$PREP_OPS_WASB_CONN_ID`, else the machine's own keys."""
    hf_conn_id: str | None = None
    """An Airflow connection whose password is a Hugging Face token. Else `$HF_TOKEN`."""
    network_pool: str | None = None
    """The pool of download tasks."""
    network_queue: str | None = None
    """The Celery queue of download tasks."""
    network_executor_config: dict[str, Any] | None = None
    """The `executor_config` of download tasks. A `pod_override` is written as in Kubernetes' own YAML."""
    model_pool: str | None = None
    """The pool of the tasks that run signals' models. Else `cpu_pool`."""
    model_queue: str | None = None
    """Their Celery queue. Else `cpu_queue`."""
    model_executor_config: dict[str, Any] | None = None
    """Their `executor_config`. Else `cpu_executor_config`."""
    cpu_pool: str | None = None
    """The pool of all other tasks."""
    cpu_queue: str | None = None
    """The Celery queue of all other tasks."""
    cpu_executor_config: dict[str, Any] | None = None
    """The `executor_config` of all other tasks."""
