"""What a build found, worked out once so that pages and logs need not read the index."""

from typing import Any

from prep_ops.corpus.manifest import BuildInputs, RowCounts
from prep_ops.errors import DELIBERATE_REASONS
from prep_ops.formats.sql import Database, Relation, among
from prep_ops.progress import counted

_HOSTS = 20
_EXAMPLES = 5
MOST_LABELS = _PLACEHOLDERS = 1_000
_CAPTIONS_SAMPLED = 100_000
EXAMPLE_REF_LENGTH = 300
_URLS_FOR_ONE_IMAGE = 5
HOST = "lower(regexp_extract(ref, '^https?://(?:[^/?#]*@)?([^/?#]*)', 1))"
# The measures that every build has. Each bin starts at its edge.
HISTOGRAMS = {
    "shorter_side": ("least(width, height)", "first", (0, 64, 128, 256, 384, 512, 768, 1024, 2048)),
    "aspect_ratio": ("width / height", "first", (0, 0.5, 0.7, 0.9, 1.1, 1.4, 1.6, 2, 3)),
    "caption_length": ("length(text)", "text IS NOT NULL", (0, 10, 25, 50, 100, 200, 400, 800)),
}


def with_training_text(db: Database, index: Relation, build: BuildInputs) -> Relation:
    """The index, with the caption that exports give as its `text`."""
    captions = ", ".join(f"captions[{at + 1}]" for at in range(len(build.curation.captions)))
    return db.view(f"SELECT * REPLACE (coalesce({captions}, text) AS text) FROM {index}") if captions else index


def summarise(db: Database, index: Relation, build: BuildInputs, rows: RowCounts, split_count: int) -> dict[str, Any]:
    captioned = with_training_text(db, index, build)
    any_dropped, labels = bool(rows.dropped), label_counts(db, index)
    placeholders = f"SELECT DISTINCT sha256 FROM {index} WHERE fate = 'placeholder' AND sha256 NOTNULL ORDER BY 1"
    return {
        "placeholders": db.column(f"{placeholders} LIMIT {_PLACEHOLDERS}") if "placeholder" in rows.dropped else [],
        "hosts": _hosts(db, index) if any_dropped else [],
        "examples": _examples(db, index) if any_dropped else {},
        "histograms": {name: _histogram(db, captioned, *definition) for name, definition in HISTOGRAMS.items()},
        "annotated": annotated_rows(db, captioned),
        "labels": labels,
        "warnings": _warnings(db, index, split_count) + (_labels_at_odds(db, index) if labels else []),
    }


def annotated_rows(db: Database, index: Relation) -> dict[str, int]:
    """How many kept rows have a caption, a label, and the commonest caption. The last is from a sample."""
    has_text = "CASE WHEN ord(text) BETWEEN 33 AND 126 THEN true ELSE trim(text) != '' END"  # Trimming is slow.
    ((captions, labels),) = db.rows(
        f"SELECT count(*) FILTER ({has_text}), count(label) FROM {index} WHERE fate = 'kept'"
    )
    step = captions // _CAPTIONS_SAMPLED + 1
    sample = f"{index} WHERE hash(position) % {step} = 0 AND fate = 'kept' AND text != ''"
    commonest = db.value(f"SELECT coalesce(max(n), 0) FROM (SELECT count(*) AS n FROM {sample} GROUP BY hash(text))")
    return {"caption": captions, "label": labels, "commonest_caption": commonest * step}


def label_counts(db: Database, index: Relation) -> list[list[int]]:
    """The commonest labels, each with its kept rows."""
    query = f"""SELECT label, count(*) FROM {index} WHERE fate = 'kept' AND label IS NOT NULL
                GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MOST_LABELS}"""
    return list(map(list, db.rows(query)))


def _hosts(db: Database, index: Relation) -> list[dict[str, Any]]:
    """The hosts that lost the most rows."""
    # The whole pattern is slow, so it sees only each distinct start of a URL, up to the slash after its host.
    # Without MATERIALIZED, DuckDB moves the test for an empty host, and so the pattern, down to every row.
    found = db.rows(
        f"""WITH starts AS MATERIALIZED (
                SELECT regexp_extract(ref, '^[^/]*//[^/]*') AS ref, fate, count(*) AS n
                FROM {index} WHERE starts_with(ref, 'http') AND fate NOT IN {DELIBERATE_REASONS} GROUP BY 1, 2),
            counts AS (SELECT {HOST} AS host, fate, sum(n) AS n FROM starts GROUP BY ALL),
            worst AS (
                SELECT host, sum(n) AS total, sum(n) FILTER (fate != 'kept') AS lost FROM counts WHERE host != ''
                GROUP BY host HAVING lost > 0 ORDER BY lost DESC, host LIMIT {_HOSTS})
            SELECT host, total, fate, n FROM worst JOIN counts USING (host) WHERE fate != 'kept'
            ORDER BY lost DESC, host, n DESC, fate"""
    )
    hosts: dict[str, dict[str, Any]] = {}
    for host, total, fate, count in found:
        hosts.setdefault(host, {"host": host[:200], "rows": total, "dropped": {}})["dropped"][fate] = count
    return list(hosts.values())


def _examples(db: Database, index: Relation) -> dict[str, list[dict[str, Any]]]:
    example = f"{{'row': position + 1, 'ref': ref[:{EXAMPLE_REF_LENGTH}], 'text': text[:200], 'detail': detail}}"
    place = "{'file': file_number, 'position': position}"
    firsts = db.rows(
        f"""SELECT unnest(min_by({place}, position, {_EXAMPLES}), recursive := true)
            FROM {index} WHERE fate NOT IN ('kept', 'taken_down') GROUP BY fate"""
    )
    files, positions = {file for file, _ in firsts}, [position for _, position in firsts]
    query = f"""SELECT fate, list({example} ORDER BY position) FROM {db.some_files(index, files)}
                WHERE {among("position", positions)} GROUP BY fate ORDER BY fate"""
    return dict(db.rows(query))


def _histogram(
    db: Database, index: Relation, value: str, condition: str, edges: tuple[float, ...]
) -> list[list[float]]:
    bin_of = " + ".join(f"(value >= {edge})::INTEGER" for edge in edges[1:])
    values = f"SELECT {value} AS value FROM {index} WHERE fate = 'kept' AND {condition}"
    counts = dict(db.rows(f"SELECT {bin_of}, count(*) FROM ({values}) GROUP BY ALL"))
    return [[edge, counts.get(at, 0)] for at, edge in enumerate(edges)] if counts else []


def _warnings(db: Database, index: Relation, split_count: int) -> list[str]:
    """Both are about images that occur more than once, which are few."""
    rows = f"{index} WHERE (first OR fate = 'duplicate')"
    repeated = db.table(f"SELECT hash(sha256) FROM {rows} GROUP BY ALL HAVING count(*) > 1")
    if not db.value(f"SELECT count(*) FROM {repeated}"):
        return []
    index = db.view(f"FROM {index} WHERE hash(sha256) IN (FROM {repeated})")
    return _repeated_images(db, index) + (_leaks(db, index) if split_count > 1 else [])


def _repeated_images(db: Database, index: Relation) -> list[str]:
    downloads = f"{index} WHERE (first OR fate = 'duplicate') AND crop IS NULL AND starts_with(ref, 'http')"
    # Grouping on a short hash first keeps the table small; only its few large groups are looked at closely.
    found = db.rows(
        f"""SELECT sha256, count(DISTINCT ref) AS urls, min(ref) FROM {downloads} AND hash(sha256) IN (
                SELECT hash(sha256) FROM {downloads} GROUP BY ALL HAVING count(*) >= {_URLS_FOR_ONE_IMAGE}
                ORDER BY count(*) DESC, 1 LIMIT 20)
            GROUP BY sha256 HAVING urls >= {_URLS_FOR_ONE_IMAGE} ORDER BY urls DESC, sha256 LIMIT 3"""
    )
    return [
        f"the same bytes came from {urls:,} URLs, such as {example[:200]}; if it is a placeholder, exclude {sha256}"
        for sha256, urls, example in found
    ]


def _leaks(db: Database, index: Relation) -> list[str]:
    count = db.value(
        f"""SELECT count(*) FROM (SELECT 1 FROM {index} WHERE first
           GROUP BY hash(sha256) HAVING min(hash(split)) != max(hash(split)))"""
    )
    return [f"the source puts {counted(count, 'image')} in more than one split"] if count else []


def _labels_at_odds(db: Database, index: Relation) -> list[str]:
    rows = f"{index} WHERE fate = 'kept' AND label IS NOT NULL"
    ((count, example),) = db.rows(
        f"""SELECT count(*), min(ref) FROM (
                SELECT ref FROM {index} JOIN (
                    SELECT id AS copy_of, label AS their_label FROM {index} WHERE id IN (SELECT copy_of FROM {index}))
                USING (copy_of) WHERE label != their_label
                UNION ALL SELECT min(ref) FROM {rows} AND hash(sha256, crop) IN (
                    SELECT hash(sha256, crop) FROM {rows} GROUP BY 1 HAVING min(label) != max(label))
                GROUP BY sha256, crop HAVING min(ref) != max(ref))"""
    )
    return [f"the labels of copies disagree for {counted(count, 'picture')}, such as {example[:200]}"] if count else []
