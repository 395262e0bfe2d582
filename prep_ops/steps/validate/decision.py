"""Whether a build is new, in order and good enough, against `latest` as it is now."""

from typing import NamedTuple

from prep_ops.columns.kinds import output_digest
from prep_ops.corpus.history import load_manifest, marked_dates, pointed_at, read_pointer, release_on
from prep_ops.corpus.manifest import Manifest, Pointer
from prep_ops.corpus.records import Selection
from prep_ops.corpus.run import Run
from prep_ops.steps.validate.gates import failed_gates, gate_name, gates_waived_by_parents
from prep_ops.store.repository import Repository


class PublishDecision(NamedTuple):
    pointer: Pointer | None
    version: str | None
    is_behind: bool  # A later date, or a later plan of this date, has been checked.
    previous: Manifest | None
    identical_release: Manifest | None  # The current release, if it has this build's content and output settings.
    to_replace: Manifest | None  # The release that the gates compare with.
    failed_checks: list[str]
    waived_checks: list[str]  # They failed too, but the run, or a parent's, was forced or approved.

    def why_latest_stays(self, run: Run) -> str | None:
        """Even if this build makes a release."""
        if run.is_trial:
            return "this is a trial"
        if self.pointer and self.is_behind:
            if self.pointer.date > run.date:
                return f"it is as of a later date, {self.pointer.date}"
            return "a build that was planned later has finished"
        return "a rollback holds it until `prep-ops resume`" if self.pointer and self.pointer.is_held else None


def decide_publish(corpus: Repository, run: Run, selection: Selection) -> PublishDecision:
    pointer, version = read_pointer(corpus)
    latest = pointed_at(corpus, pointer) if pointer else None
    is_behind = pointer is not None and (run.date, run.planned) < (pointer.date, pointer.planned)
    marked = None
    date = pointer and (run.date if is_behind else pointer.is_held and pointer.date)
    if date and (release := release_on(corpus, date)):
        marked = load_manifest(corpus, release)
    # A build of the same date may have moved the pointer, and not yet have marked that date.
    is_of_an_earlier_date = pointer is not None and run.date < pointer.date
    current = [marked] if is_of_an_earlier_date or (is_behind and marked) else [marked, latest]
    identity = selection.content_digest, output_digest(run)
    alike = (each for each in current if each and (each.content_digest, each.output_digest) == identity)
    same = None if run.is_trial else next(alike, None)
    # A release that was let through by force must not fail every quiet night after it.
    is_settled = same is not None and same.rows == selection.rows
    # Neither a trial nor an earlier date replaces `latest`, and both may rightly be smaller.
    to_replace = None if is_behind or run.is_trial else latest
    failed = [] if is_settled else failed_gates(corpus, run, selection, to_replace)
    approved = {*run.approved, *(gates_waived_by_parents(corpus, run, selection, to_replace) if failed else ())}
    waived = [check for check in failed if run.is_forced or gate_name(check) in approved]
    failed = [check for check in failed if check not in waived]
    previous = (marked or _release_before(corpus, run.date)) if is_behind else latest
    return PublishDecision(pointer, version, is_behind, previous, same, to_replace, failed, waived)


def _release_before(corpus: Repository, date: str) -> Manifest | None:
    """That of the nearest earlier date which still has one."""
    releases = (release_on(corpus, each) for each in reversed(marked_dates(corpus)) if each < date)
    return next(filter(None, (load_manifest(corpus, release) for release in releases if release)), None)
