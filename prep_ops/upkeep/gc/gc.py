"""One clean-up, from its survey to its report."""

import logging
from collections.abc import Callable
from typing import Any

from prep_ops.corpus.history import latest
from prep_ops.corpus.leases import BusyError, building, deleting, require_idle
from prep_ops.corpus.run import newest_run
from prep_ops.errors import DiskFullError, disk_errors_explained
from prep_ops.formats.sql import database
from prep_ops.spec.sections import Retention
from prep_ops.steps.catalog import unused_catalog_files, update_catalog
from prep_ops.store.repository import Repository
from prep_ops.store.scratch import scratch_folder_anywhere
from prep_ops.upkeep.garbage import Garbage, delete_garbage, keep_spares
from prep_ops.upkeep.gc.compaction import plan_rewrites, rewrite
from prep_ops.upkeep.gc.survey import GarbageSurvey

log = logging.getLogger(__name__)


def collect_garbage(
    corpus: Repository, keep_last: int | None = None, keep_days: float | None = None, dry_run: bool = False
) -> dict[str, Any]:
    """`yielded` names the build or the reader that made it stop, if one did. A later run picks up where it left off.

    `files` and `bytes` count what goes outright, and not what is replaced by a merged or compacted part.
    """
    built = newest_run(corpus) or latest(corpus)  # A run can be newer, since a quiet night publishes nothing.
    usual = built.outputs if built else Retention()
    keep_last, keep_days = keep_last or usual.keep_last, usual.keep_days if keep_days is None else keep_days
    report: dict[str, Any] = {"name": corpus.name, "dry_run": dry_run, "yielded": None}
    report |= dict.fromkeys(("merged_parts", "compacted_parts", "merged_chunks", "files", "bytes"), 0)
    report |= {"retired": [], "kept_for_readers": []}
    try:
        with scratch_folder_anywhere() as scratch, database(scratch) as db:
            # Deleting comes first and writes nothing but its lease, so it works on a full disk.
            if dry_run:
                require_idle(corpus)
                survey = GarbageSurvey(corpus, db, keep_last, keep_days)
            else:
                with deleting(corpus) as check:
                    survey = GarbageSurvey(corpus, db, keep_last, keep_days)
                    _delete(corpus, survey, check)
            files, rewrites = survey.garbage.files, plan_rewrites(survey)
            report |= {"retired": survey.retired, "files": len(files), "bytes": sum(files.values())}
            report["kept_for_readers"] = survey.kept_for_readers
            report |= {"merged_parts": sum(map(len, rewrites.merges)), "compacted_parts": len(rewrites.compactions)}
            report["merged_chunks"] = sum(map(len, rewrites.chunks))
            for _ in range(0 if dry_run else 2):  # A picture's values become garbage only once its old pack has gone.
                # Rewriting deletes nothing, so it holds only a builder's lease and no build has to wait for it.
                with disk_errors_explained(), building(corpus):
                    keep_spares(corpus)
                    has_changed = rewrite(corpus, survey, rewrites)
                if not has_changed:
                    break
                with deleting(corpus) as check:
                    _delete(corpus, survey := GarbageSurvey(corpus, db, None, keep_days), check)
                rewrites = plan_rewrites(survey)._replace(merges=[], compactions=[])
            if not dry_run and corpus.has_catalog():
                _tidy_catalog(corpus)
    except BusyError as busy:
        report["yielded"] = str(busy)
    except DiskFullError as error:
        if not report["files"]:
            raise
        log.warning("There is still no room to merge or compact parts: %s", error)
    return report


def _tidy_catalog(corpus: Repository) -> None:
    """So that the next build need not find out what has gone."""
    with disk_errors_explained(), building(corpus):
        update_catalog(corpus, lists_the_folders=True)
    with deleting(corpus) as check:
        delete_garbage(corpus, Garbage([], unused_catalog_files(corpus)), check)


def _delete(corpus: Repository, survey: GarbageSurvey, require_no_build: Callable[[], None]) -> None:
    def check() -> None:
        require_no_build()
        survey.require_no_new_reader()

    delete_garbage(corpus, survey.garbage, check)
