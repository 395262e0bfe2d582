"""Keeping the password of a URL out of everything that is shown or handed on."""

import re

# Plain enough for SQL and Arrow too. Replace a match with its first group.
PASSWORD_PATTERN = r'(://)[^/?#\s:"\[]*:[^/?#\s"]*@'
# A password with a bare / ? or # makes no valid URL, and is still a secret. Digits there are a port.
_PASSWORD = re.compile(rf'{PASSWORD_PATTERN}|(://)[^/?#\s:"\[]*:(?!\d*[/?#])[^\s"@]*@')


def without_passwords(text: str) -> str:
    """Any text, with `user:password@` taken out of each URL in it."""
    return _PASSWORD.sub("://", text) if "@" in text else text
