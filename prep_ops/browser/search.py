"""Searching captions, classes and file names for whole words and phrases, whatever their case and accents.

DuckDB folds both the words and the text, and its regular expressions ignore the case.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup, escape

from prep_ops.formats.sql import applied, class_name_sql, literal

_MOST_TERMS = 10
# Thai to Myanmar, Khmer, and Chinese, Japanese and Korean: a word there has no space at its ends.
_UNSPACED = re.compile(r"[\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]")
# Cyrillic, the scripts of India and South-East Asia, and kana: another mark there makes another word.
_MARKS_ARE_LETTERS = re.compile(r"[\u0400-\u052f\u0900-\u109f\u1780-\u17ff\u3040-\u30ff]")
_APOSTROPHES, _QUOTES = "'\u2019\u02bc", '"\u201c\u201d'
_SPELLINGS = {" ": r"\s+"} | dict.fromkeys(_APOSTROPHES, f"[{_APOSTROPHES}]")
_FILE_NAME = """if(contains(ref, '://'), string_split(string_split(ref, '?')[1], '/')[-1], ref)"""
_folded = lru_cache(10_000)(applied)


class _Term(NamedTuple):
    """A word, or a phrase that was in quotes."""

    text: str
    is_start: bool  # It ended in a star.
    fold: str  # The name of DuckDB's function.

    @property
    def pattern(self) -> str:
        return "".join(_SPELLINGS.get(each) or re.escape(each) for each in self.text)

    @property
    def edges(self) -> tuple[str, str]:
        """The kind of character that may not stand at each end. So `cat` finds `cat01.jpg`, and not `education`."""
        first, last = ("" if _UNSPACED.match(each) else _kind(each) for each in (self.text[0], self.text[-1]))
        return first, "" if self.is_start else last


def _kind(character: str) -> str:
    return {"L": r"\pL\pM", "M": r"\pL\pM", "N": r"\pN"}.get(unicodedata.category(character)[0], "")


def _terms(query: str) -> list[_Term]:
    terms = []
    for phrase, word in re.findall(f"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|(\\S+)", query)[:_MOST_TERMS]:
        given = " ".join((phrase or word).strip(_QUOTES).split())
        fold = "nfc_normalize" if _MARKS_ARE_LETTERS.search(given) else "strip_accents"
        terms.append(_Term(_folded(fold, given.rstrip("*")), given.endswith("*"), fold))
    return [term for term in terms if term.text]


def search_sql(query: str, classes: list[str]) -> str:
    """True of the rows that have every term."""
    label = class_name_sql(classes) if classes else "label::VARCHAR"
    conditions = ["true"]
    for term in _terms(query):
        before, after = term.edges
        pattern = f"(?i){f'(^|[^{before}])' * bool(before)}{term.pattern}{f'($|[^{after}])' * bool(after)}"
        piece = literal(max(re.findall("[a-z0-9]*", term.text.lower()), key=len))  # Much quicker to look for.
        name = "ref" if "/" in term.text else _FILE_NAME
        spelt_out = f"CASE WHEN contains(ref, '%') THEN try(url_decode({name})) END"
        found = (
            f"CASE WHEN contains(lower({text}), {piece}) THEN regexp_matches({text}, {literal(pattern)}) END"
            for text in (f"{term.fold}({each})" for each in ("text", label, name, spelt_out))
        )
        conditions.append(f"({' OR '.join(found)})")
    return " AND ".join(conditions)


def _spans(text: str, term: _Term) -> list[tuple[int, int]]:
    pieces = [each if each.isascii() else _folded(term.fold, each) for each in text]
    folded, origin = "".join(pieces), [at for at, piece in enumerate(pieces) for _ in piece] + [len(text)]
    return [
        (origin[start], origin[end])
        for start, end in (each.span() for each in re.finditer(term.pattern, folded, re.IGNORECASE))
        if not any(
            edge and _kind(beside or " ") == edge
            for edge, beside in zip(term.edges, (folded[start - 1 : start], folded[end : end + 1]), strict=True)
        )
    ]


def highlighted(text: str, query: str) -> Markup:
    if not (terms := _terms(query)):
        return escape(text)
    text, marked, done = unicodedata.normalize("NFC", text), Markup(), 0
    for start, end in sorted(span for term in terms for span in _spans(text, term)):
        if end > (start := max(start, done)):
            marked += Markup("{}<mark>{}</mark>").format(text[done:start], text[start:end])
            done = end
    return marked + text[done:]
