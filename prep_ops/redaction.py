"""Keeping passwords, tokens and signatures out of everything that is shown or handed on.

A password is removed. A token may be all that tells two pictures apart, so a short hash takes its place.
"""

import hashlib
import re
from typing import Any

_PASSWORD_NAMES = r"password|passwd|pwd|accountkey"
_TOKEN_NAMES = (
    r"[\w.-]*(?:token|signature|credential|secret|hmac|jwt|(?:api|access|auth|subscription)[_-]?key(?:[_-]?id)?)_*"
    r"|sig|key|auth|authorization|hdnts|hdnea"
)
# A column that is called just `token` or `signature` may well be about the picture.
_COLUMN_NAMES = (
    r"password|passwd|authorization|api[_ -]?key|(?:access|auth|api|refresh|session)[_ -]?token"
    r"|client[_ -]?secret|(?:aws_)?secret[_ -]?(?:access[_ -]?)?key"
)
_BEFORE_A_PARAMETER, _VALUE = r"(?:[?&;#]|%3F|%26)", r"""[^&;#\s"'<>\\]*[^&;#\s"'<>\\:,.)]"""

# These are plain enough for SQL and Arrow too. Only one group of the first matches, and that is what stays.
PASSWORD_PATTERN = (
    rf'(?i)(://)(?:[^/?#\s:"\[]*:[^/?#\s"]*|[\w.~%-]+)@|({_BEFORE_A_PARAMETER}(?:{_PASSWORD_NAMES})=){_VALUE}'
    rf'|("(?:{_COLUMN_NAMES})": ?")(?:[^"\\]|\\.)+'
)
TOKEN_PATTERN = rf"(?i)({_BEFORE_A_PARAMETER}(?:{_TOKEN_NAMES}))(=|%3D)({_VALUE})"
SECRET_PATTERN = f"{PASSWORD_PATTERN}|{TOKEN_PATTERN.removeprefix('(?i)')}"
TOKEN_DIGITS = 12

# A password with a bare / ? or # makes no valid URL, and is still a secret. Digits there are a port.
_PASSWORD = re.compile(rf'{PASSWORD_PATTERN}|(://)[^/?#\s:"\[]*:(?!\d*[/?#])[^\s"@]*@', re.ASCII)
_TOKEN = re.compile(TOKEN_PATTERN, re.ASCII)
_COLUMN = re.compile(r"pass|auth|key|token|secret")
_SETTING = re.compile(
    rf"(?:.*[_ -])?(?:{_PASSWORD_NAMES}|{_TOKEN_NAMES}|passphrase|credentials|cookie|private[_-]?key|sas)",
    re.IGNORECASE,
)
_IN_A_SETTING = re.compile(rf"(\b(?:{_PASSWORD_NAMES}) ?= ?|\bBearer )(?:'[^']*'|[^\s;&]+)", re.IGNORECASE)


def without_secrets(text: str) -> str:
    """Any text, without the secrets of the URLs in it, nor those of its JSON fields such as `password`."""
    if "@" in text or "=" in text or ('":' in text and _COLUMN.search(text.lower())):
        text = _PASSWORD.sub(r"\1\2\3\4", text)
    if ("=" in text or "%3" in text) and (tokens := [value for *_, value in _TOKEN.findall(text)]):
        mark = hashlib.sha256("".join(tokens).encode(errors="backslashreplace")).hexdigest()[:TOKEN_DIGITS]
        text = _TOKEN.sub(rf"\g<1>-sha256\g<2>{mark}", text)
    return text


def settings_without_secrets(settings: Any, is_for_code: bool = False) -> Any:
    """A spec as it may be handed on. In the arguments of users' code, a name such as `token` marks a secret too."""
    if isinstance(settings, dict):
        is_for_code = is_for_code or "kind" in settings or "call" in settings
        return {
            name: ""
            if is_for_code and isinstance(value, str | list | dict) and _SETTING.fullmatch(name)
            else settings_without_secrets(value, is_for_code)
            for name, value in settings.items()
        }
    if isinstance(settings, list):
        return [settings_without_secrets(each, is_for_code) for each in settings]
    if isinstance(settings, str):
        return without_secrets(_IN_A_SETTING.sub(r"\1", settings) if is_for_code else settings)
    return settings
