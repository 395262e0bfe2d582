"""What a build found, worked out once so that pages and logs need not read the index.

The rows are first counted into a table, whose lines have a `topic`, a `name`, a `detail` and a number `n`. Such tables
of any segments add up, so a long index can be counted in shares. The summary is then made from that table.
"""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from prep_ops.corpus.manifest import BuildInputs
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


def as_counts(db: Database, queries: Iterable[str]) -> Relation:
    """Each query gives those four columns."""
    counts = db.table("SELECT '' AS topic, '' AS name, '' AS detail, 0::BIGINT AS n LIMIT 0")
    for query in queries:
        db.run(f"INSERT INTO {counts} {query}")
    return counts


def lines_about(db: Database, counts: Relation, topic: str, ending: str = "") -> list[tuple[Any, ...]]:
    """The `name`, `detail` and `total` of each, added up."""
    return db.rows(f"SELECT name, detail, sum(n) AS total FROM {counts} WHERE topic = '{topic}' GROUP BY 1, 2 {ending}")


def row_counts(db: Database, index: Relation, build: BuildInputs, kept: int, rows: int) -> Iterable[str]:
    """Queries for `as_counts`. The numbers are those of the whole index."""
    captioned, step = with_training_text(db, index, build), kept // _CAPTIONS_SAMPLED + 1
    has_text = "CASE WHEN ord(text) BETWEEN 33 AND 126 THEN true ELSE trim(text) != '' END"  # Trimming is slow.
    values = ", ".join(
        f"if({condition}, {value}, NULL) AS {name}" for name, (value, condition, _) in HISTOGRAMS.items()
    )
    bins = ", ".join(
        " + ".join(f"({name} >= {edge})::INTEGER" for edge in edges[1:]) + f" AS {name}"
        for name, (*_, edges) in HISTOGRAMS.items()
    )
    alike = db.table(  # One pass over the rows serves all of these counts.
        f"""SELECT has_text, label, {bins}, count(*) AS n
            FROM (SELECT {has_text} AS has_text, label, {values} FROM {captioned} WHERE fate = 'kept') GROUP BY ALL"""
    )
    yield f"SELECT 'captions', NULL, NULL, sum(n) FILTER (has_text) FROM {alike}"
    yield f"SELECT 'label', label, NULL, sum(n) FROM {alike} WHERE label NOTNULL GROUP BY 2"
    for name in HISTOGRAMS:
        yield f"SELECT 'histogram', '{name}', {name}, sum(n) FROM {alike} WHERE {name} NOTNULL GROUP BY 3"
    yield f"""SELECT 'caption', hash(text), NULL, count(*) * {step} FROM {captioned}
              WHERE hash(position) % {step} = 0 AND fate = 'kept' AND text != '' GROUP BY 2"""
    if kept < rows:
        yield f"""SELECT DISTINCT 'placeholder', sha256, NULL, 1 FROM {index}
                  WHERE fate = 'placeholder' AND sha256 NOTNULL"""
        yield _host_counts(index)
        yield _examples(db, index)


def _host_counts(index: Relation) -> str:
    # The whole pattern is slow, so it sees only each distinct start of a URL, up to the slash after its host.
    # Without MATERIALIZED, DuckDB moves the pattern down to every row.
    return f"""WITH starts AS MATERIALIZED (
                   SELECT regexp_extract(ref, '^[^/]*//[^/]*') AS ref, fate, count(*) AS n
                   FROM {index} WHERE starts_with(ref, 'http') AND fate NOT IN {DELIBERATE_REASONS} GROUP BY 1, 2)
               SELECT 'host', {HOST}, fate, n FROM starts"""


def _examples(db: Database, index: Relation) -> str:
    """Their number is their position."""
    example = f"{{'row': position + 1, 'ref': ref[:{EXAMPLE_REF_LENGTH}], 'text': text[:200], 'detail': detail}}"
    place = "{'file': file_number, 'position': position}"
    firsts = db.rows(
        f"""SELECT unnest(min_by({place}, position, {_EXAMPLES}), recursive := true)
            FROM {index} WHERE fate NOT IN ('kept', 'taken_down') GROUP BY fate"""
    )
    files, positions = {file for file, _ in firsts}, [position for _, position in firsts]
    return f"""SELECT 'example', fate, to_json({example}), position FROM {db.some_files(index, files)}
               WHERE {among("position", positions)}"""


def copy_counts(db: Database, index: Relation, build: BuildInputs) -> Iterable[str]:
    """As `row_counts`, of what is odd about copies. All the rows of one image must be counted together."""
    if db.rows(f"SELECT 1 FROM {index} WHERE label NOTNULL LIMIT 1"):
        yield _labels_at_odds(index)
    is_listed = "(first OR fate = 'duplicate')"
    repeated = db.table(f"SELECT hash(sha256) FROM {index} WHERE {is_listed} GROUP BY ALL HAVING count(*) > 1")
    if not db.value(f"SELECT count(*) FROM {repeated}"):
        return
    rows = f"{index} WHERE hash(sha256) IN (FROM {repeated})"
    downloads = f"{rows} AND {is_listed} AND crop IS NULL AND starts_with(ref, 'http')"
    # Grouping on a short hash first keeps the table small; only its few large groups are looked at closely.
    yield f"""SELECT 'repeated', sha256, min(ref), count(DISTINCT ref) AS urls FROM {downloads} AND hash(sha256) IN (
                  SELECT hash(sha256) FROM {downloads} GROUP BY ALL HAVING count(*) >= {_URLS_FOR_ONE_IMAGE})
              GROUP BY sha256 HAVING urls >= {_URLS_FOR_ONE_IMAGE} ORDER BY urls DESC, sha256 LIMIT 3"""
    if build.curation.is_benchmark:  # In any other corpus, the rules keep an image in one split.
        yield f"""SELECT 'leaks', NULL, NULL, count(*) AS images FROM (
                      SELECT 1 FROM {rows} AND first GROUP BY hash(sha256) HAVING min(hash(split)) != max(hash(split)))
                  HAVING images > 0"""


def _labels_at_odds(index: Relation) -> str:
    rows = f"{index} WHERE fate = 'kept' AND label IS NOT NULL"
    return f"""SELECT 'at odds', NULL, min(ref), count(*) AS pictures FROM (
                   SELECT ref FROM {index} JOIN (
                       SELECT id AS copy_of, label AS their_label FROM {index}
                       WHERE id IN (SELECT copy_of FROM {index}))
                   USING (copy_of) WHERE label != their_label
                   UNION ALL SELECT min(ref) FROM {rows} AND hash(sha256, crop) IN (
                       SELECT hash(sha256, crop) FROM {rows} GROUP BY 1 HAVING min(label) != max(label))
                   GROUP BY sha256, crop HAVING min(ref) != max(ref))
               HAVING pictures > 0"""


def summarise(db: Database, counts: Relation) -> dict[str, Any]:
    about = partial(lines_about, db, counts)
    examples: dict[str, list[Any]] = {}
    for fate, example, _ in about("example", "ORDER BY name, total"):
        examples[fate] = [*examples.get(fate, ()), json.loads(example)][:_EXAMPLES]
    bins = {(name, int(at)): count for name, at, count in about("histogram", "HAVING detail NOTNULL")}
    ((captions, labels),) = db.rows(
        f"SELECT sum(n) FILTER (topic = 'captions'), sum(n) FILTER (topic = 'label') FROM {counts}"
    )
    commonest = sum(count for *_, count in about("caption", "ORDER BY total DESC LIMIT 1"))
    by_label = about("label", f"ORDER BY total DESC, name::BIGINT LIMIT {MOST_LABELS}")
    return {
        "placeholders": [sha256 for sha256, *_ in about("placeholder", f"ORDER BY name LIMIT {_PLACEHOLDERS}")],
        "hosts": _hosts(db, counts),
        "examples": examples,
        "histograms": {
            name: [[edge, bins.get((name, at), 0)] for at, edge in enumerate(edges)] * (name in dict(bins.keys()))
            for name, (*_, edges) in HISTOGRAMS.items()
        },
        "annotated": {"caption": captions or 0, "label": labels or 0, "commonest_caption": commonest},
        "labels": [[int(label), count] for label, _, count in by_label],
        "warnings": list(_warnings(db, counts)),
    }


def _hosts(db: Database, counts: Relation) -> list[dict[str, Any]]:
    """The hosts that lost the most rows."""
    found = db.rows(
        f"""WITH hosts AS (SELECT name AS host, detail AS fate, n FROM {counts} WHERE topic = 'host' AND name != ''),
            worst AS (
                SELECT host, sum(n) AS total, sum(n) FILTER (fate != 'kept') AS lost FROM hosts
                GROUP BY host HAVING lost > 0 ORDER BY lost DESC, host LIMIT {_HOSTS})
            SELECT host, total, fate, sum(n) AS count FROM worst JOIN hosts USING (host) WHERE fate != 'kept'
            GROUP BY host, total, lost, fate ORDER BY lost DESC, host, count DESC, fate"""
    )
    hosts: dict[str, dict[str, Any]] = {}
    for host, total, fate, count in found:
        hosts.setdefault(host, {"host": host[:200], "rows": total, "dropped": {}})["dropped"][fate] = count
    return list(hosts.values())


def _warnings(db: Database, counts: Relation) -> Iterable[str]:
    for sha256, ref, urls in lines_about(db, counts, "repeated", "ORDER BY total DESC, name LIMIT 3"):
        yield f"the same bytes came from {urls:,} URLs, such as {ref[:200]}; if it is a placeholder, exclude {sha256}"
    for *_, count in lines_about(db, counts, "leaks"):
        yield f"the source puts {counted(count, 'image')} in more than one split"
    if at_odds := lines_about(db, counts, "at odds", "ORDER BY detail"):
        pictures = counted(sum(count for *_, count in at_odds), "picture")
        yield f"the labels of copies disagree for {pictures}, such as {at_odds[0][1][:200]}"
