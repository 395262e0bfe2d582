"""`exclude` with `like`: the rows that show a copy of a benchmark's picture."""

from prep_ops.curation.copies.groups import not_duplicates
from prep_ops.curation.copies.matching import Matcher, methods
from prep_ops.curation.judging import Judging, full_name_sql
from prep_ops.formats.sql import Relation
from prep_ops.formats.tables import BENCHMARK


def leaks(judging: Judging, judged: Relation) -> str:
    """A query for those rows. Each names the same bytes if the benchmark has them, else its first picture that fits."""
    db, benchmarks = judging.db, judging.build.curation.benchmarks
    matcher = Matcher.of(judging, [each.files for each in benchmarks])
    theirs, ours = f"file_number < {len(benchmarks)}", f"file_number >= {len(benchmarks)}"
    links = [f"SELECT look, look AS other FROM {matcher.views} WHERE {theirs}"]
    for method in methods(judging):
        hashed = db.view(f"SELECT * REPLACE ({ours} AS is_old) FROM {matcher.hashed(method, set())}")
        links.append(f"SELECT one, other FROM {matcher.matches(method, hashed)}")
    pictures = db.attach(judging.files([each.files["pictures"] for each in benchmarks]), BENCHMARK)
    named = db.view(
        f"SELECT *, {full_name_sql(benchmarks)} AS full_name, 'like ' || full_name AS detail FROM {pictures}"
    )
    names = f"SELECT unnest([lower(hex(sha256)), name, full_name]), sha256, hash(NULL::VARCHAR) FROM {named}"
    apart = f"SELECT sha256, region, their_sha256 AS original FROM {not_duplicates(judging, judged, names)}"
    return f"""
        SELECT position, arg_min(matches.detail, (is_edited, file_number, line)) AS detail,
               arg_min(original, (is_edited, file_number, line)) AS leaked
        FROM {judged} JOIN (
            SELECT sha256, hash(NULL::VARCHAR) AS region, false AS is_edited, file_number, line, detail,
                   sha256 AS original
            FROM {named}
            UNION ALL
            SELECT ours.sha256, hash(ours.crop), true, named.file_number, named.line, named.detail, named.sha256
            FROM {named} AS named JOIN (FROM {matcher.views} WHERE {theirs}) AS theirs USING (sha256, file_number)
            JOIN ({" UNION ".join(links)}) AS links USING (look)
            JOIN (FROM {matcher.views} WHERE {ours}) AS ours ON ours.look = links.other
        ) AS matches USING (sha256, region)
        ANTI JOIN (FROM ({apart}) WHERE sha256 != original) USING (sha256, region, original)
        WHERE fate = 'kept' GROUP BY position"""
