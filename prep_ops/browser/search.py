"""Searching captions, classes and file names for whole words, whatever their case and accents."""

import re
import unicodedata

from markupsafe import Markup, escape

from prep_ops.formats.sql import class_name_sql, literal

_MOST_WORDS = 10
# Thai to Myanmar, Khmer, and Chinese, Japanese and Korean: a word there has no space at its ends.
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]")
_FILE_NAME = """if(contains(ref, '://'), string_split(string_split(ref, '?')[1], '/')[-1], ref)"""


def _fold(text: str) -> str:
    """As `_folded_sql`."""
    plain = (each for each in unicodedata.normalize("NFD", text) if not unicodedata.category(each).startswith("M"))
    return "".join(each.lower() for each in unicodedata.normalize("NFC", "".join(plain)))


def _folded_sql(value: str) -> str:
    return f"lower(strip_accents({value}))"


def _words(query: str) -> list[tuple[str, bool]]:
    """Each with whether it ended in a star, and so may be a word's start."""
    words = ((_fold(word.rstrip("*")), word.endswith("*")) for word in query.split()[:_MOST_WORDS])
    return [(word, is_start) for word, is_start in words if word]


def _edges(word: str, is_start: bool, letter: str, digit: str) -> tuple[str, str]:
    """What may not stand at each end. So `cat` finds `cat_01.jpg` and `cat01.jpg`, and not `education`."""

    def kind(edge: str) -> str:
        return "" if _UNSPACED.match(edge) else letter if edge.isalpha() else digit * edge.isdecimal()

    return kind(word[0]), "" if is_start else kind(word[-1])


def search_sql(query: str, classes: list[str]) -> str:
    """True of the rows that have every word."""
    label = class_name_sql(classes) if classes else "label::VARCHAR"
    conditions = ["true"]
    for word, is_start in _words(query):
        before, after = _edges(word, is_start, r"\PL", r"\PN")
        escaped = "".join(f"\\x{{{ord(each):x}}}" for each in word)
        pattern = literal(f"(^|{before})" * bool(before) + escaped + f"($|{after})" * bool(after))
        name = "ref" if "/" in word else _FILE_NAME
        spelt_out = f"CASE WHEN contains(ref, '%') THEN try(url_decode({name})) END"
        found = (
            f"CASE WHEN contains({text}, {literal(word)}) THEN regexp_matches({text}, {pattern}) END"
            for text in map(_folded_sql, ("text", label, name, spelt_out))
        )
        conditions.append(f"({' OR '.join(found)})")
    return " AND ".join(conditions)


def highlighted(text: str, query: str) -> Markup:
    if not (words := _words(query)):
        return escape(text)
    text = unicodedata.normalize("NFC", text)
    pieces = list(map(_fold, text))
    origin = [at for at, piece in enumerate(pieces) for _ in piece] + [len(text)]
    patterns = []
    for word, is_start in sorted(words, key=lambda each: -len(each[0])):
        before, after = _edges(word, is_start, r"[^\W\d_]", r"\d")
        patterns.append(f"(?<!{before})" * bool(before) + re.escape(word) + f"(?!{after})" * bool(after))
    marked, done = Markup(), 0
    for found in re.finditer("|".join(patterns), "".join(pieces)):
        start, end = origin[found.start()], origin[found.end()]
        marked += Markup("{}<mark>{}</mark>").format(text[done:start], text[start:end])
        done = end
    return marked + text[done:]
