"""Carrying takedowns through a corpus and all that are made from it. A member that fails holds up no other."""

from collections.abc import Iterator
from contextlib import contextmanager

from prep_ops.clouds import cloud_of
from prep_ops.corpus.barred import tombstone_items
from prep_ops.corpus.family import Child, as_child, registered
from prep_ops.corpus.leases import building, live_leases
from prep_ops.corpus.manifest import Manifest, Tombstone
from prep_ops.corpus.run import newest_run
from prep_ops.corpus.tombstones import adopt_tombstones, for_others, tombstones_for_others
from prep_ops.errors import PrepOpsError
from prep_ops.fetch.access import using
from prep_ops.formats.sql import database
from prep_ops.store.repository import Repository
from prep_ops.upkeep.pointer import refresh_own_exports
from prep_ops.upkeep.revise import obey_takedowns
from prep_ops.upkeep.takedown.holders import matching_rows
from prep_ops.upkeep.takedown.purge import delete_lent_files, needs_purge, purge


class Family:
    def __init__(self, head: Repository) -> None:
        self.head = head
        self.failures: dict[str, PrepOpsError] = {}  # By what is left undone, in words.
        self._find_descendants()

    def _find_descendants(self) -> None:
        """Also those whose documents cannot be read, and those whose first plan has not yet saved its run."""
        found = []
        for other in registered(self.head):
            try:
                if (child := as_child(self.head, other)).builds or live_leases(other):
                    found.append(child)
            except PrepOpsError:
                found.append(Child(other, []))
        self.descendants = [child.corpus for child in sorted(found, key=lambda child: child.depth)]

    @property
    def members(self) -> list[Repository]:
        return [self.head, *self.descendants]

    def as_meant_for(self, member: Repository, tombstone: Tombstone) -> Tombstone:
        return tombstone if member is self.head else for_others(tombstone)

    @contextmanager
    def trying(self, undone: str) -> Iterator[None]:
        try:
            yield
        except PrepOpsError as error:
            self.failures.setdefault(undone, error)

    @property
    def failure(self) -> PrepOpsError | None:
        """All of them, with the exit status of the first."""
        if not self.failures:
            return None
        undone: dict[str, list[str]] = {}
        for what, error in self.failures.items():
            undone.setdefault(str(error), []).append(what)
        causes = "; ".join(f"{' and '.join(whats)}: {cause}" for cause, whats in undone.items())
        failure = PrepOpsError(
            f"{causes}; all else is done, so run the same command again when that has passed or is mended"
        )
        failure.exit_status = next(iter(self.failures.values())).exit_status
        return failure

    def obey(self) -> None:
        """Gives each descendant the head's tombstones, which its readers obey at once, and each member a release."""
        self._find_descendants()  # One that starts later finds the tombstones by itself.
        stones = tombstones_for_others(self.head) if self.descendants else []
        for member in self.members:
            with self.trying(f"{member.name} has no release without the image yet"):
                adopt_tombstones(member, stones if member is not self.head else [])
                with building(member):
                    obey_takedowns(member)

    def update_exports(self, members: list[Repository], tombstone: Tombstone) -> None:
        for member in members:
            undone = f"an export of {member.name} failed"
            with self.trying(undone):
                if failure := refresh_own_exports(member):
                    self.failures[undone] = failure
                self._delete_earlier_exports(member, self.as_meant_for(member, tombstone), undone)

    def _delete_earlier_exports(self, member: Repository, tombstone: Tombstone, undone: str) -> None:
        """On S3, earlier exports stay beside the current one, so those that may have the images are deleted."""
        run = newest_run(member)
        if not run or not (in_buckets := [each["out"] for each in run.outputs.exports if cloud_of(each["out"])]):
            return
        from prep_ops.exports.buckets import delete_earlier_exports

        with database() as db:
            manifests = list(member.load_all(Manifest, "releases"))
            rows = matching_rows(member, db, manifests, tombstone_items(db, tombstone))
        with using(run.access(member)):
            for out in in_buckets:
                with self.trying(undone):
                    delete_earlier_exports(member, out, but_for={name for name, (kept, _) in rows.items() if not kept})

    def erase(self, tombstone: Tombstone, only_where_needed: bool = False) -> dict[str, list[str]]:
        """Gives the releases that were retired, by corpus."""
        retired = {}
        for member in self.members:
            with self.trying(_not_erased(member)):
                theirs = self.as_meant_for(member, tombstone)
                if not only_where_needed or needs_purge(member, theirs):
                    retired[member.name] = purge(member, theirs)
        for lender in reversed(self.members[:-1]) if retired else ():
            with self.trying(_not_erased(lender)):
                delete_lent_files(lender)
        return retired


def _not_erased(member: Repository) -> str:
    return f"the image is taken down, but not yet erased from {member.name}"
