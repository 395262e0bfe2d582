"""Writing new parts and chunks from the needed lines of old ones: to merge small ones, and to free mostly dead ones."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from prep_ops.columns.chunks import copied_chunk
from prep_ops.columns.estimates import PART_BYTES, in_groups, resized_bytes
from prep_ops.corpus.history import load_manifest
from prep_ops.corpus.ledger import LedgerLine, rewrite_packs
from prep_ops.corpus.records import ChunkRecord, PackRecord, chunk_key
from prep_ops.errors import CheckError
from prep_ops.store.documents import digest
from prep_ops.store.repository import Repository
from prep_ops.upkeep.gc.chunks import SMALL
from prep_ops.upkeep.gc.survey import GarbageSurvey
from prep_ops.upkeep.revise import revised, save_in_place


class Rewrites(NamedTuple):
    merges: list[list[PackRecord]]  # For `latest` alone: each older release would need outputs of its own.
    compactions: list[PackRecord]
    chunks: list[list[ChunkRecord]]


def plan_rewrites(survey: GarbageSurvey) -> Rewrites:
    chunks = survey.chunks.rewrites(survey.latest.outputs.part_size) if survey.latest else []
    if any(each.lineage.parents for each in survey.releases):  # It would copy the parents' pictures.
        return Rewrites([], [], chunks)
    merges = _merge_groups(survey)
    older = {key for each in survey.releases if each != survey.latest for key in survey.parts[each.id]}
    done = survey.held | ({pack.key for group in merges for pack in group} - older)
    mostly_dead = [pack for pack in survey.packs if pack.key not in done and _is_mostly_dead(survey, pack)]
    return Rewrites(merges, mostly_dead, chunks)


def _is_mostly_dead(survey: GarbageSurvey, pack: PackRecord) -> bool:
    usage, images = survey.usage.of[pack.key], pack.counts["fetched"]
    if not usage.needed:
        return bool(usage.markers) and (images > 0 or usage.markers < pack.counts["pictures"])
    return images > 0 and (2 * usage.needed_images <= images or 2 * usage.needed_bytes <= pack.files["pack"].size)


def _merge_groups(survey: GarbageSurvey) -> list[list[PackRecord]]:
    """The small parts of `latest`, in groups that each fit one part."""
    if not (latest := survey.latest):
        return []
    small: dict[str, list[tuple[float, PackRecord]]] = defaultdict(list)
    ours = survey.parts[latest.id] - survey.held
    for pack in (pack for pack in survey.packs if pack.key in ours):
        each = pack.files["pack"].size / pack.counts["pictures"]
        each += resized_bytes(latest.outputs.resizing, each)
        if (fill := survey.usage.of[pack.key].current * max(1 / latest.outputs.part_size, each / PART_BYTES)) < SMALL:
            small[digest(pack.facts.policy)].append((fill, pack))
    return [group for alike in small.values() for group in in_groups(alike) if len(group) > 1]


def rewrite(corpus: Repository, survey: GarbageSurvey, rewrites: Rewrites) -> bool:
    """Gives whether anything has changed. Each release keeps its id and its content, and its old files stay for now."""
    has_changed = any(rewrites)
    compacted = _rewritten(corpus, survey, [[pack] for pack in rewrites.compactions], only_current=False)
    merged = _rewritten(corpus, survey, rewrites.merges, only_current=True)
    replaced = {key: None for group in rewrites.chunks for key in _merged(corpus, survey, group)}
    for release in survey.releases:
        # Other upkeep may have changed or retired it since the survey.
        if load_manifest(corpus, release.id) != release:
            continue
        manifest = revised(corpus, release, {**compacted, **replaced, **(merged if release == survey.latest else {})})
        if manifest.content_digest != release.content_digest:
            raise CheckError(f"{corpus.name}@{release.id} was left as it is: its pictures no longer all decode")
        save_in_place(corpus, release, manifest, keep_old_files=True)
        has_changed |= manifest != release
    return has_changed


def _rewritten(
    corpus: Repository, survey: GarbageSurvey, groups: list[list[PackRecord]], only_current: bool
) -> dict[str, str]:
    """The new part of each old one. Lines keep their times, so each picture's newest attempt stays the newest."""
    moved: dict[str, str] = {}
    for group in groups:
        if not all(corpus.record(PackRecord, pack.key) for pack in group):  # A purge or a repair has come between.
            continue
        kept = {pack.key: survey.usage.lines_to_keep(pack, only_current) for pack in group}
        key = digest([(pack.key, pack.files["ledger"].checksum, kept[pack.key]) for pack in group])
        moved |= dict.fromkeys(kept, rewrite_packs(corpus, key, group, partial(_kept_lines, kept)).key)
    return moved


def _kept_lines(
    kept: dict[str, tuple[list[int], list[int]]], pack: PackRecord, lines: list[LedgerLine]
) -> Iterator[LedgerLine]:
    needed, markers = kept[pack.key]
    yield from (lines[at] for at in needed)
    yield from (lines[at].without_bytes("lost") if lines[at].place else lines[at] for at in markers)


def _merged(corpus: Repository, survey: GarbageSurvey, group: list[ChunkRecord]) -> list[str]:
    """Gives the keys of the chunks that it has replaced. Values are copied, so no model runs."""
    if any(corpus.record(ChunkRecord, each.key) != each for each in group):  # A purge or a repair has come between.
        return []
    some = survey.chunks.with_their_lines(group)
    key = chunk_key(group[0].facts.identity, [(each.key, each.files["values"].checksum, lines) for each, lines in some])
    corpus.commit(copied_chunk(corpus, key, some))
    return [each.key for each in group]
