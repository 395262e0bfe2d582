"""The whole spec."""

import functools
import itertools
import math
import operator
import os
import re
from collections import Counter
from types import ModuleType
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PrivateAttr,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from prep_ops.clouds import CLOUDS, cloud_of
from prep_ops.errors import suggestion
from prep_ops.spec import signals, sources
from prep_ops.spec.access import Bucket, BucketName
from prep_ops.spec.base import GIVEN_TABLE, NAME_PATTERN, Count, Location, Section, SplitName, Sql
from prep_ops.spec.curation import Captions, Join, Like, NearDedupe, Sample
from prep_ops.spec.kinds import SIGNALS, SOURCES, settings_of_kind
from prep_ops.spec.sections import (
    Airflow,
    Download,
    Export,
    Filters,
    Gates,
    Images,
    Notify,
    Resized,
    Retention,
    Shards,
    Watch,
)
from prep_ops.spec.signals import Edit, SignalName, SignalSettings, UnloadedSignal
from prep_ops.spec.source_base import SourceSettings, UnloadedSource


def _any_kind_in(module: ModuleType, base: type[Section]) -> Any:
    """For the JSON Schema, in the order in which they are written."""
    models = (each for each in vars(module).values() if isinstance(each, type) and issubclass(each, base))
    kinds = (each for each in models if "kind" in each.__annotations__ and each is not base)
    return Annotated[functools.reduce(operator.or_, kinds), Field(discriminator="kind")]


def _signal_of_its_kind(data: Any, info: ValidationInfo) -> Any:
    return settings_of_kind(SIGNALS, UnloadedSignal, data, info.context)


_AnySignal = Annotated[
    SerializeAsAny[SignalSettings],
    BeforeValidator(_signal_of_its_kind, json_schema_input_type=_any_kind_in(signals, SignalSettings)),
]


def _switched(data: Any) -> Any:
    return ({} if data else None) if isinstance(data, bool) else data


_CRON = re.compile(r"@(hourly|daily|weekly|monthly|quarterly|yearly)|\S+( +\S+){4}")


class Spec(Section):
    """One corpus, with [these keys](spec.md). Relative paths start at the spec's folder, else at the working folder."""

    name: Annotated[str, Field(pattern=NAME_PATTERN)]
    """The corpus's name in the store, and in the DAG id `corpus_<name>`."""
    source: SerializeAsAny[SourceSettings]
    """Where the rows come from."""
    description: str = ""
    """Shown in Airflow and in data cards."""
    license: str | None = None
    """Shown in data cards. Known data sets bring their own."""
    store: Location | None = None
    """A folder, or a prefix in [a cloud](clouds.md), such as `s3://bucket/prefix`. Else `$PREP_OPS_STORE`."""
    limit: Count | None = None
    """Read only the first N rows."""
    schedule: str | None = None
    """A cron expression or a preset such as `@daily`."""
    watch: Watch | bool | None = None
    """Start a run when the source changes. `true` takes the defaults."""
    splits: dict[SplitName, Annotated[float, Field(ge=0)]] | None = None
    """Ratios that add up to 1, by which the source's `train` rows are divided. See [Splits](splits.md)."""
    split_by: Sql | None = None
    """A column, or a SQL expression. Rows that have the same value, such as one patient's, stay in one split."""
    classes: list[Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]] = []
    """Class names, in the order of their numbers. Any other class that the source has comes after them."""
    part_size: Annotated[int, Field(gt=0, le=100_000)] = 10_000
    """Pictures in one part."""
    offline: bool = False
    """Make no request to any source host: use only what the store and the disk have."""
    join: list[Join] = []
    """Side tables, whose columns are added to each row's metadata."""
    captions: Captions | None = None
    """Which text is each row's caption, and whether it is cleaned."""
    signals: dict[SignalName, _AnySignal] = {}
    """What functions and models make of each row, by name. Each becomes a column that rules and loaders can use."""
    edits: list[Edit] = []
    """Changes to the pixels, in order. Everything that a release gives out then has the edited pictures."""
    dedupe: Literal["exact", "near"] | NearDedupe | None = None
    """Keep one of the pictures that have the same bytes (`exact`), or that are copies of one another (`near`)."""
    sample: Sample | None = None
    """Keep only some of the rows that the rules leave. See [Samples](curating.md#samples)."""
    exclude: list[Location | Like] = []
    """What to leave out: lists of URLs, file names, row ids or hashes, and pictures whose copies go too."""
    buckets: dict[BucketName, Bucket] = {}
    """How to reach each bucket, or `bucket/prefix`, that a source, a row or an export names. Else as the store."""
    download: Download = Field(default_factory=Download)
    """How images are fetched."""
    images: Images = Field(default_factory=Images)
    """How originals are checked and converted."""
    filters: Filters = Field(default_factory=Filters)
    """Which rows are dropped as `filtered`."""
    resized: Resized | None = Field(default_factory=Resized)
    """Resized pictures for loaders. `null` is none, as by default with `keep: shrunk`. A child takes its parents'."""
    shards: Annotated[Shards | None, BeforeValidator(_switched, json_schema_input_type=Shards | bool | None)] = None
    """Also write Hugging Face shards. `true` takes the defaults."""
    lmdb: Annotated[Resized | None, BeforeValidator(_switched, json_schema_input_type=Resized | bool | None)] = None
    """Also write LMDBs: with `true`, of all sizes. It takes the keys of `resized`, and its `sizes` are made too."""
    gates: Gates = Field(default_factory=Gates)
    """When a build is refused."""
    exports: list[Export] = []
    """Destinations that are refreshed whenever `latest` moves."""
    retention: Retention = Field(default_factory=Retention)
    """Which releases `gc` keeps, beside `latest` and pinned ones."""
    notify: Notify | None = None
    """Called when a task fails for good."""
    airflow: Airflow = Field(default_factory=Airflow)
    """How the DAG runs."""

    _folder: str = PrivateAttr("")

    @field_validator("source", mode="before", json_schema_input_type=_any_kind_in(sources, SourceSettings))
    @classmethod
    def _of_its_kind(cls, data: Any, info: ValidationInfo) -> Any:
        return settings_of_kind(SOURCES, UnloadedSource, data, info.context)

    @field_validator("signals")
    @classmethod
    def _distinct_in_sql(cls, signals: dict[str, Any]) -> dict[str, Any]:
        if len({name.lower() for name in signals}) < len(signals):
            raise ValueError("two names differ only in their case, which rules cannot tell apart")
        return signals

    @field_validator("buckets")
    @classmethod
    def _of_their_own_cloud(cls, buckets: dict[str, Bucket]) -> dict[str, Bucket]:
        for name, bucket in buckets.items():
            scheme = cloud_of(name) or "s3"
            foreign = {cloud.conn_key for each, cloud in CLOUDS.items() if each != scheme}
            foreign |= set() if scheme == "s3" else {"profile", "region", "requester_pays"}
            if keys := [key for key in sorted(foreign) if getattr(bucket, key)]:
                raise ValueError(f"{name}: `{keys[0]}` is not for {scheme}://")
        return buckets

    @field_validator("schedule")
    @classmethod
    def _cron(cls, schedule: str | None) -> str | None:
        if schedule is not None and not _CRON.fullmatch(schedule):
            raise ValueError(f"{schedule!r} is neither five cron fields nor a preset such as @daily")
        return schedule

    @field_validator("splits")
    @classmethod
    def _whole(cls, ratios: dict[str, float] | None) -> dict[str, float] | None:
        if ratios is not None and not math.isclose(total := sum(ratios.values()), 1, abs_tol=1e-6):
            raise ValueError(f"the ratios add up to {total:g}, not to 1")
        return ratios

    @model_validator(mode="after")
    def _settle(self, info: ValidationInfo) -> Self:
        self._folder = os.path.abspath((info.context or {}).get("folder", ""))
        object.__setattr__(self, "resized", self._settled_sizes())
        if isinstance(self.source, sources.CorporaSource):
            self._settle_as_a_child(self.source)
        if isinstance(self.source, sources.PmdSource) and self.source.subset == "wit":
            self._obey_wikimedia()
        if self.watch and self.watched_location is None:
            raise ValueError("watch: this source has no path or mirror to watch; give `watch: {path: ...}`")
        self._check_exports()
        self._check_weights()
        if (name := self.copy_embedding) and name not in self._embeddings:
            hint = suggestion(name, self._embeddings)
            raise ValueError(f"dedupe.embedding: {name!r} is not a signal of the kind `embedding`{hint}")
        return self

    def _settled_sizes(self) -> Resized | None:
        is_shrunk = self.images.keep == "shrunk"
        if not self.resized or (is_shrunk and not self.lmdb and "resized" not in self.model_fields_set):
            if self.lmdb:
                raise ValueError("lmdb: an LMDB holds resized pictures, and `resized: null` makes none")
            return None
        given = self.resized.model_dump(exclude_unset=True)
        for key, value in (self.lmdb.model_dump(exclude_unset=True) if self.lmdb else {}).items():
            if key == "sizes":
                given[key] = [*given.get(key, ()), *value]
            elif given.setdefault(key, value) != value:
                raise ValueError(f"lmdb.{key}: it differs from `resized.{key}`, and an LMDB holds those very pictures")
        resized = Resized(**({"sizes": "native", "format": "png", **given} if self.source._is_lossless else given))
        if resized.step and (resized.shape != "bucket" or any(size < resized.step for size in resized.pixel_sizes)):
            raise ValueError("resized.step: it is for `shape: bucket`, and no size may be smaller than it")
        return resized.within(self.images) if is_shrunk else resized

    @property
    def is_child(self) -> bool:
        return isinstance(self.source, sources.CorporaSource)

    @property
    def has_own_sizes(self) -> bool:
        """Whether a corpus of corpora may have to resize pictures, and does not just take its parents' sizes."""
        return bool(
            self.is_child and self.resized and ("resized" in self.model_fields_set or self.resized.model_fields_set)
        )

    def _check_exports(self) -> None:
        places = Counter(
            (each.out.rstrip("/"), each.format == "pmd" and "://" not in each.out and each.split)
            for each in self.exports
        )
        if shared := [out for (out, _), count in places.items() if count > 1]:
            raise ValueError(f"exports: two of them have the `out` {shared[0]}, and would replace each other")
        for export, (key, location) in itertools.product(self.exports, self.source._locations.items()):
            written = export.out.rstrip("/") + f"/{self.name}" * (export.format == "pmd")
            if f"{location}/".startswith(f"{written}/"):
                raise ValueError(f"exports: `source.{key}` lies in {written}, so a build would read its own export")

    def _check_weights(self) -> None:
        parents = {ref.partition("@")[0] for ref in getattr(self.source, "parents", ())}
        if self.sample and self.sample.weights and self.sample.weights.keys() != parents:
            raise ValueError(
                f"sample.weights: it must name each parent of a union: {', '.join(sorted(parents)) or 'there is none'}"
            )

    def _settle_as_a_child(self, source: sources.CorporaSource) -> None:
        if self.name in (ref.partition("@")[0] for ref in source.parents):
            raise ValueError(f"source.from: a cycle: {self.name} would be made from itself")
        if self.images != Images():
            raise ValueError("images: a corpus of corpora shares its parents' pictures; set this in the parents")

    def _obey_wikimedia(self) -> None:
        """Its robot policy allows two connections and 25 Mbit/s in all."""
        host, given = "upload.wikimedia.org", self.download
        limits = {"host_limits": {host: 2} | given.host_limits, "host_megabits": {host: 25.0} | given.host_megabits}
        object.__setattr__(self, "download", given.model_copy(update=limits))

    @property
    def names_columns(self) -> bool:
        """Whether anything may read the list's own columns."""
        inputs = (each._inputs(self._folder) for each in self.signals.values())
        is_read = any(names is None or {*names} - {"images", "texts", *self.signals} for names in inputs)
        return bool(
            self.join or self.captions or self.split_by or self.filters.where or self.sample or self.edits or is_read
        )

    @property
    def listed_captions(self) -> Captions | None:
        """What the listing does to the source's text."""
        return self.captions if self.captions and (self.captions.source or self.captions.clean) else None

    @property
    def near(self) -> NearDedupe | None:
        return NearDedupe() if self.dedupe == "near" else self.dedupe if isinstance(self.dedupe, NearDedupe) else None

    @property
    def likes(self) -> list[Like]:
        return [each for each in self.exclude if isinstance(each, Like)]

    @property
    def _embeddings(self) -> list[str]:
        return [name for name, signal in self.signals.items() if signal.kind == "embedding"]

    @property
    def copy_embedding(self) -> str | None:
        """The signal that helps to find copies."""
        if self.near and self.near.embedding is not None:
            return self.near.embedding or None
        return next(iter(self._embeddings), None) if self.near or self.likes else None

    @property
    def watched_location(self) -> str | None:
        if isinstance(self.watch, Watch) and self.watch.path:
            return self.watch.path
        return next(iter(self.source._locations.values()), None)

    def changed(self, **changes: Any) -> "Spec":
        return Spec.model_validate({**self.dumped(), **changes}, context={"folder": self._folder})

    def storable(self) -> dict[str, Any]:
        """What a run keeps of its spec: nothing about the deployment, where secrets could hide."""
        data = self.dumped(mode="json", exclude={"store", "notify", "airflow", "watch", "schedule"})
        if str(data["source"].get("path")).endswith(f"/{GIVEN_TABLE}"):  # Its folder is another in each build.
            data["source"]["path"] = GIVEN_TABLE
        return data

    def dumped(self, **options: Any) -> dict[str, Any]:
        """With every default filled in, but for those that `resized` gives to `lmdb`, and parents to `resized`."""
        data = self.model_dump(**options) | {"lmdb": self.lmdb and self.lmdb.model_dump(exclude_unset=True)}
        if self.is_child and self.resized:
            del data["resized"]
            data |= {"resized": self.resized.model_dump(exclude_unset=True)} if self.has_own_sizes else {}
        return data
