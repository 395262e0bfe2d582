"""The releases that a corpus of corpora is made from, and the settings that it takes from them."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from prep_ops.columns.kinds import columns_of
from prep_ops.corpus.columns import IMAGE_COLUMN, INHERITED, Column, Signal, size_column
from prep_ops.corpus.curation_settings import Caption
from prep_ops.corpus.family import register
from prep_ops.corpus.history import corpus_names, load_manifest, load_pointer, resolve
from prep_ops.corpus.leases import building
from prep_ops.corpus.manifest import BuildInputs, Lineage, Tombstone
from prep_ops.corpus.tombstones import tombstones_for_others
from prep_ops.errors import InputError, StoreError
from prep_ops.fetch.inputs.inputs import Inputs
from prep_ops.imaging.settings import DecodeSettings, ResizeSettings
from prep_ops.reading.contents import Contents
from prep_ops.spec.levels import Level, Stage
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Images, Resized
from prep_ops.spec.sources import CorporaSource
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository


class Parents:
    def __init__(self, corpus: Repository, settings: CorporaSource, inputs: Inputs) -> None:
        self._corpus, self._inputs = corpus, inputs
        self.warnings: list[str] = []
        refs = list(dict.fromkeys(settings.parents))
        missing: list[str] = []
        if settings.skip_missing:
            names = set(corpus_names(corpus.store))
            built = {
                name for ref in refs if (name := ref.partition("@")[0]) in names and load_pointer(corpus.sibling(name))
            }
            if missing := [ref for ref in refs if ref.partition("@")[0] not in built]:
                self.warnings.append(f"left out the parents that have no release yet: {', '.join(missing)}")
            if not (refs := [ref for ref in refs if ref not in missing]):
                raise InputError(f"source.from: none of {', '.join(missing)} has a release yet; build one first")
        opened = {ref: self._open(ref) for ref in refs}
        self.releases = list({each.ref: each for each in opened.values()}.values())
        self.corpora = list({each.corpus.name: each.corpus for each in self.releases}.values())
        ancestors = {name for each in self.releases for name in (each.corpus.name, *each.manifest.lineage.ancestors)}
        fixed = [each.ref for ref, each in opened.items() if ref.partition("@")[2] not in ("", "latest", "{date}")]
        self.lineage = Lineage(
            parents=[each.ref for each in self.releases],
            fixed=fixed,
            missing=[ref.partition("@")[0] for ref in missing],
            ancestors=sorted(ancestors),
        )

    def _open(self, ref: str) -> Contents:
        try:
            release = Contents(*resolve(ref.replace("{date}", self._inputs.date), self._corpus.store))
        except InputError as error:
            raise InputError(f"source.from: the parent {ref} is missing: {error}") from None
        if self._corpus.name in release.manifest.lineage.ancestors:
            name = self._corpus.name
            raise InputError(f"source.from: a cycle: {name} would be made from {ref}, which is made from {name}")
        return release

    def settled(self, spec: Spec) -> Spec:
        """With the parents' way of storing pictures, and with their sizes where the spec gives none."""
        decodings = {each.manifest.outputs.decoding for each in self.releases}
        if len(decodings) > 1:
            decodings = {DecodeSettings(max_pixels=max(each.max_pixels for each in decodings))}
        decoding = decodings.pop()
        return spec.model_copy(update={"images": Images(**decoding._asdict()), "resized": self._resized(spec)})

    def _resized(self, spec: Spec) -> Resized | None:
        if not spec.resized:
            return None
        theirs = [each.manifest.outputs.resizing for each in self.releases]
        settings: dict[str, Any] = {}
        if model := next(filter(None, theirs), None):
            shared = [size for size in model.sizes if all(_has(each, model, size) for each in theirs)]
            settings = {key: value for key, value in model._asdict().items() if key in Resized.model_fields}
            settings["sizes"] = shared or list(model.sizes)
        if not spec.has_own_sizes and not (model and shared):
            if spec.lmdb:
                raise InputError("lmdb: the parents share no size; name some in `lmdb.sizes`")
            if model:
                self.warnings.append("the parents share no size, so this corpus has none; `resized.sizes` makes some")
            return None
        resized = Resized.model_validate(settings | spec.resized.model_dump(exclude_unset=True))
        for release in (each for each in self.releases if each.manifest.outputs.decoding.shrinks):
            try:
                images = Images(**release.manifest.outputs.decoding._asdict())
                resized = resized.within(images, f" in {release.corpus.name}")
            except ValueError as error:
                raise InputError(str(error)) from None
        return Resized.model_validate(resized.model_dump())

    def columns(self, build: BuildInputs) -> Iterator[Column]:
        """The child's pictures are its parents', however those were converted. So are the sizes that they have."""
        ours = build.outputs.resizing
        sizes = {size_column(size): size for size in ours.sizes} if ours else {}
        for column in columns_of(build):
            lenders = [each.manifest for each in self.releases if column.name in (IMAGE_COLUMN, *sizes)]
            if ours and column.name in sizes:
                lenders = [each for each in lenders if _has(each.outputs.resizing, ours, sizes[column.name])]
            theirs = {
                one for each in lenders for its in each.columns if its.name == column.name for one in its.identities
            }
            runs_on = "sizes" if column.name in sizes else column.runs_on
            yield column.but(also=sorted(theirs - {column.identity}), runs_on=runs_on)

    @property
    def are_one_benchmark(self) -> bool:
        return len(self.corpora) == 1 and all(each.manifest.curation.is_benchmark for each in self.releases)

    def signals(self, spec: Spec) -> Iterator[Signal]:
        """The parents' signals that the spec does not declare."""
        by_name = defaultdict(list)
        for release in self.releases:
            for signal in release.manifest.curation.signals:
                if signal.name in release.manifest.named_signals and signal.name.lower() not in map(
                    str.lower, spec.signals
                ):
                    shape = release.manifest.signals.get(signal.name)
                    by_name[signal.name.lower()].append(signal.but(shape=shape))
        for first, *others in by_name.values():
            if any((each.definition or each.identity) != (first.definition or first.identity) for each in others):
                raise InputError(
                    f"source.from: the parents measure the signal {first.name} in different ways. Declare it under "
                    "`signals` to measure it in one way, or give it other names in the parents"
                )
            if len(others) + 1 < len(self.releases):
                self.warnings.append(f"the signal {first.name} is null for some parents; `signals` would measure it")
            if first.reads_text and spec.listed_captions:
                self.warnings.append(
                    f"the signal {first.name} is null where `captions` changes the text; `signals` would measure it"
                )
            yield _inherited([first, *others])

    def edits(self, spec: Spec) -> list[Signal]:
        """A child never gives out what a parent has edited away."""
        if not (edits := [edit for each in self.releases if (edit := each.manifest.curation.edit)]):
            return []
        if spec.edits:
            raise InputError("edits: a parent has edits too; put all of them in the parents' specs")
        if (
            len(edits) < len(self.releases)
            or len({digest(each.definition, [one.model_dump() for one in each.inputs]) for each in edits}) > 1
        ):
            raise InputError("source.from: the parents have different `edits`; give all of them the same")
        return [_inherited(edits)]

    def captions(self) -> list[Caption]:
        first, *others = (each.manifest.curation.captions for each in self.releases)
        if any(each != first for each in others):
            raise InputError(
                "source.from: the parents make their captions in different ways. Say in this spec's `captions` which "
                "to use, as in `from: coalesce(recap, text)`"
            )
        return first

    def tombstones(self) -> list[Tombstone]:
        return [stone for each in self.corpora for stone in tombstones_for_others(each)]

    def hold(self) -> None:
        """Keeps the parents' clean-ups away until the plan ends. By then, the child's records name what it needs."""
        for parent in self.corpora:
            self._inputs.locks.enter_context(building(parent))
        for release in self.releases:
            if load_manifest(release.corpus, release.manifest.id) != release.manifest:
                raise StoreError(f"{release.ref} was moved or retired while it was being read; try again")
        register(self._corpus, self.lineage.ancestors)


def _has(theirs: ResizeSettings | None, ours: ResizeSettings, size: int | str) -> bool:
    """Readers make grey pictures RGB by themselves."""
    return bool(theirs and size in theirs.sizes and theirs._replace(sizes=ours.sizes, keep_grey=ours.keep_grey) == ours)


def _inherited(same: list[Signal]) -> Signal:
    """All are looked up at once, but for those that must wait for the child's captions."""
    identities = sorted({one for each in same for one in each.identities})
    level = Level(Stage.KEPT, sys.maxsize, INHERITED) if same[0].follows_captions else Level(Stage.RULES, 0, INHERITED)
    return same[0].but(identity=identities[0], also=identities[1:]).at(level)
