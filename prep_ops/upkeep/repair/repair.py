"""One repair, in the order that lets each step rely on the last: documents, packs, then all that can be made again."""

from prep_ops.corpus.catalog import delete_working_copies
from prep_ops.corpus.damage import pack_files, spoilt_records
from prep_ops.corpus.family import children
from prep_ops.corpus.faults import forget_faults
from prep_ops.corpus.history import load_manifest, load_pointer
from prep_ops.corpus.leases import deleting
from prep_ops.store.documents import Record, lender_of
from prep_ops.store.repository import Repository
from prep_ops.upkeep.garbage import keep_spares
from prep_ops.upkeep.repair.documents import mend_documents, point_at_newest
from prep_ops.upkeep.repair.packs import mend_packs
from prep_ops.upkeep.repair.releases import mend_release
from prep_ops.upkeep.repair.report import RepairReport
from prep_ops.upkeep.repair.survey import DamageSurvey
from prep_ops.upkeep.revise import obey_takedowns


def repair(corpus: Repository) -> RepairReport:
    """A damaged file is mended by the corpus that owns it, and then every corpus that may have borrowed it is."""
    report = RepairReport()
    first = DamageSurvey(corpus)  # Without the lease: reading a whole corpus must not hold up its builds.
    if first.faults:
        lenders = [corpus.sibling(name) for name in sorted(set(filter(None, map(lender_of, first.faults))))]
        for lender in lenders:
            _mend(lender, DamageSurvey(lender), report)
        _mend(corpus, first, report)
        borrowers = {child.corpus.name: child.corpus for each in (*lenders, corpus) for child in children(each)}
        for name, borrower in borrowers.items():
            if name != corpus.name:
                _mend(borrower, DamageSurvey(borrower), report)
    forget_faults(corpus)
    return report


def _mend(corpus: Repository, first: DamageSurvey, report: RepairReport) -> None:
    """Damage stays in place until what replaces it is stored, so a repair that failed is finished by the next."""
    if not first.faults:
        return
    with deleting(corpus, yields=False):
        delete_working_copies(corpus)
        survey = DamageSurvey(corpus, first.sound)
        faults = survey.faults
        while survey.documents:  # One that is mended can name more.
            mend_documents(corpus, survey, report)
            survey = DamageSurvey(corpus, survey.sound)
            is_new = survey.documents.keys() - faults.keys()
            faults |= survey.faults
            if not is_new:
                break
        report.faults += [fault for fault in faults.values() if fault not in report.faults]
        _mend_files(corpus, survey, set(faults), report)
        if (pointer := load_pointer(corpus)) and not load_manifest(corpus, pointer.release):
            point_at_newest(corpus, report)
        if load_pointer(corpus):
            obey_takedowns(corpus)
        keep_spares(corpus)
        forget_faults(corpus)


def _mend_files(corpus: Repository, survey: DamageSurvey, damaged: set[str], report: RepairReport) -> None:
    replaced = mend_packs(corpus, survey, report)
    records = list(corpus.load_all(Record, "records"))
    derived = survey.files.keys() - pack_files(records)
    if survey.files:
        corpus.delete(corpus.paths("layouts"))
    for record in spoilt_records(records, derived):
        corpus.delete([record.path])
    for path in sorted(derived):
        report.copy_aside(corpus, path)
        corpus.delete([path])
    for manifest in survey.releases:
        mend_release(corpus, manifest, replaced, damaged, report)
    report.remade += [
        corpus.describe(path)
        + ("" if corpus.store.stat(corpus.key(path)) else " (replaced, or left to the next build)")
        for path in sorted(derived)
    ]

    old = [record for record in corpus.load_all(Record, "records") if record.part in replaced]
    corpus.delete(record.path for record in old if record.step != "pack")
    doomed = pack_files(old) & survey.files.keys()
    for path in doomed:
        report.copy_aside(corpus, path)
    corpus.delete(record.path for record in old if record.step == "pack")
    corpus.delete(doomed - pack_files(corpus.load_all(Record, "records/pack")))
