"""The releases that a corpus of corpora is made from, and the settings that it takes from them."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from prep_ops.errors import InputError, StoreError
from prep_ops.fetch.inputs import Inputs
from prep_ops.imaging.settings import DecodeSettings
from prep_ops.releases.contents import Contents
from prep_ops.releases.curation import INHERITED, Signal
from prep_ops.releases.family import for_children, register
from prep_ops.releases.history import corpus_names, load_manifest, load_pointer, resolve
from prep_ops.releases.leases import building
from prep_ops.releases.model import Lineage, Tombstone
from prep_ops.releases.tombstones import load_tombstone, save_tombstone, tombstone_names, tombstone_path
from prep_ops.spec.model import Spec
from prep_ops.spec.sections import Images, Lmdb
from prep_ops.spec.sources import CorporaSource
from prep_ops.steps.borrowing import serves
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository


class Parents:
    def __init__(self, corpus: Repository, settings: CorporaSource, inputs: Inputs) -> None:
        self._corpus, self._inputs = corpus, inputs
        self.warnings: list[str] = []
        refs = list(dict.fromkeys(settings.parents))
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
        self.lineage = Lineage(parents=[each.ref for each in self.releases], fixed=fixed, ancestors=sorted(ancestors))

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
        """With the parents' way of storing pictures, and with their LMDB settings where the spec gives none."""
        decodings = {each.manifest.outputs.decoding for each in self.releases}
        decoding = (
            decodings.pop()
            if len(decodings) == 1
            else DecodeSettings(max_pixels=max(each.max_pixels for each in decodings))
        )
        return spec.model_copy(update={"images": Images(**decoding._asdict()), "lmdb": self._lmdb(spec)})

    def _lmdb(self, spec: Spec) -> Lmdb | None:
        if not spec.lmdb:
            return None
        theirs = [each.manifest.outputs.resizing for each in self.releases]
        settings: dict[str, Any] = {}
        if model := next(filter(None, theirs), None):
            shared = [
                size for size in model.sizes if all(serves(each, model._replace(sizes=(size,))) for each in theirs)
            ]
            settings = {key: value for key, value in model._asdict().items() if key in Lmdb.model_fields}
            settings["sizes"] = shared or list(model.sizes)
        if "lmdb" not in spec.model_fields_set and not (model and shared):
            if model:
                self.warnings.append("the parents share no LMDB size, so this corpus has none; `lmdb.sizes` makes one")
            return None
        return Lmdb.model_validate(
            Lmdb.model_validate(settings | spec.lmdb.model_dump(exclude_unset=True)).model_dump()
        )

    def signals(self, declared: list[str]) -> Iterator[Signal]:
        """The parents' signals that the spec does not declare."""
        theirs = {
            (signal.name.lower(), signal.identity): signal.model_copy(
                update={"shape": each.manifest.signals.get(signal.name)}
            )
            for each in self.releases
            for signal in each.manifest.curation.signals
            if signal.name.lower() not in map(str.lower, declared)
        }
        meanings = Counter(name for name, _ in theirs)
        self.warnings += [
            f"the parents measure the signal {name} in different ways, so it was left out; declare it under `signals`"
            for name, count in meanings.items()
            if count > 1
        ]
        for (name, identity), signal in theirs.items():
            if meanings[name] == 1:
                has_it = ({each.identity for each in parent.manifest.curation.signals} for parent in self.releases)
                if not all(identity in identities for identities in has_it):
                    self.warnings.append(
                        f"the signal {signal.name} is null for some parents; `signals` would measure it"
                    )
                yield signal.model_copy(update={"runs_on": INHERITED})

    def tombstones(self) -> list[Tombstone]:
        return [for_children(load_tombstone(each, name)) for each in self.corpora for name in tombstone_names(each)]

    def hold(self) -> None:
        """Keeps the parents' clean-ups away until the plan ends. By then, the child's records name what it needs."""
        for parent in self.corpora:
            self._inputs.locks.enter_context(building(parent))
        for release in self.releases:
            if load_manifest(release.corpus, release.manifest.id) != release.manifest:
                raise StoreError(f"{release.ref} was moved or retired while it was being read; try again")
        register(self._corpus, self.lineage.ancestors)
        held = set(self._corpus.paths("tombstones"))
        for tombstone in self.tombstones():
            if tombstone_path(digest(tombstone.model_dump())) not in held:
                save_tombstone(self._corpus, tombstone)
