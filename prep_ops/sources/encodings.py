"""Text that is not UTF-8. Windows-1252 takes nearly any bytes, so it is believed only where the words look Western."""

import codecs
import re

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_ALPHABETS = ("àâæçéèêëîïôœùûüÿ", "äöüßé", "áéíóúüñ", "áàâãçéêíóôõú", "àèéìíòóùúïç", "åäöæøéšž", "áéíóúýðþæö")
_ACCENTED = "À-ÖØ-öø-ÿŒœŠšŽžŸ"
_LETTER = f"[A-Za-z{_ACCENTED}]"
_FOREIGN = re.compile(
    rf"[\udc80-\udcffƒ‚ˆ˜‡¤¦¨¬¯¸]|[{_ACCENTED}]{{3}}|[a-zß-öø-ÿ][À-ÖØ-Þ]"  # noqa: RUF001
    rf"|{_LETTER}[¡-¥§©ª°-³µ¶¹-¿†‰‹›]{_LETTER}|[¹³¼-¾]{_LETTER}{{2}}|^[^A-Za-z0-9]*(?!«»)[¡-ÿ]{{2}}[^A-Za-z0-9]*$"  # noqa: RUF001
)
WORD = re.compile(rb'[^\s,;"]+')
ADVICE = "set `source.encoding`, such as gbk, cp932, cp1251 or cp1252"


def encoding_of_start(start: bytes) -> str | None:
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return encoding
    even, odd = start[0:200:2].count(0), start[1:200:2].count(0)
    if max(even, odd) > min(len(start), 200) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def looks_western(word: bytes) -> bool:
    text = word.decode("cp1252", errors="surrogateescape")
    pieces = (set(re.findall(f"[{_ACCENTED}]", piece.lower())) for piece in re.findall(f"{_LETTER}+", text))
    return not _FOREIGN.search(text) and all(any(map(piece.issubset, _ALPHABETS)) for piece in pieces)


def as_western(data: bytes) -> str | None:
    is_western = all(word.isascii() or looks_western(word) for word in WORD.findall(data))
    return data.decode("cp1252") if is_western else None


class CaptionDecoder:
    """For small files, each of which may have been saved by another program."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding
        self._first_guess: str | None = None

    def text(self, data: bytes, name: str) -> str:
        return self._decoded(data, name).replace("\r\n", "\n").strip()

    def _decoded(self, data: bytes, name: str) -> str:
        usual, named = _or_none(data, encoding_of_start(data) or "utf-8"), _or_none(data, self._encoding)
        if usual is not None or named is not None:
            # A few characters of GBK can be valid UTF-8 too, and are then as many.
            return (named or "") if usual is None or (named and len(named) == len(usual)) else usual
        if self._encoding or (text := as_western(data)) is None:
            raise ValueError(f"{name} is not {self._encoding or 'UTF-8'} text; {ADVICE}")
        self._first_guess = self._first_guess or name
        return text

    def warnings(self) -> list[str]:
        return [guessed_warning(f"some text, such as {self._first_guess},")] if self._first_guess else []


def _or_none(data: bytes, encoding: str | None) -> str | None:
    try:
        return data.decode(encoding) if encoding else None
    except UnicodeError:
        return None


def guessed_warning(what: str) -> str:
    return f"{what} is not UTF-8 and was read as Windows-1252; set `source.encoding` if that is wrong"
