"""`exclude` with `like`: the rows that show a copy of a benchmark's picture."""

from prep_ops.curation.copies.matching import Matcher, methods, stored_views
from prep_ops.curation.judging import Judging
from prep_ops.formats.sql import Relation, literal
from prep_ops.formats.tables import BENCHMARK


def leaks(judging: Judging, judged: Relation) -> str:
    """A query for those rows. Each names the same bytes if the benchmark has them, else its first picture that fits."""
    db, benchmarks = judging.db, judging.build.curation.benchmarks
    matcher = Matcher.of(judging, [*(each.files for each in benchmarks), *stored_views(judging)])
    theirs, ours = f"file_number < {len(benchmarks)}", f"file_number >= {len(benchmarks)}"
    links = [f"SELECT look, look AS other FROM {matcher.views} WHERE {theirs}"]
    for method in methods(judging):
        hashed = db.view(f"SELECT * REPLACE ({ours} AS is_old) FROM {matcher.hashed(method, set())}")
        links.append(f"SELECT one, other FROM {matcher.matches(method, hashed)}")
    pictures = db.attach(judging.files([each.files["pictures"] for each in benchmarks]), BENCHMARK)
    prefixes = ", ".join(literal(f"like {each.name}") for each in benchmarks)
    named = db.view(
        f"SELECT sha256, file_number, line, [{prefixes}][file_number + 1] || name AS detail FROM {pictures}"
    )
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
        ) AS matches USING (sha256, region) WHERE fate = 'kept' GROUP BY position"""
