"""Reading containers that cannot be entered in the middle, such as compressed tars, once for many parts."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from prep_ops.errors import Drop
from prep_ops.fetch.containers.container import Members


class OnePass:
    """`uses` says how often each container's members will be asked for. One that comes too early waits on disk."""

    def __init__(
        self, uses: Mapping[str, Counter[str]], read: Callable[[str, list[str]], Members], scratch: Path
    ) -> None:
        self.uses = uses
        self._passing = ((name, *each) for name, members in uses.items() for each in read(name, list(members)))
        self._waiting = sqlite3.connect(scratch / "waiting.sqlite", isolation_level=None)
        self._waiting.executescript(
            """PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
               CREATE TABLE bodies (container, member, data, reason, detail, PRIMARY KEY (container, member))"""
        )

    def close(self) -> None:
        self._passing.close()
        self._waiting.close()

    def read(self, container: str, members: list[str]) -> Members:
        uses, to_come, this_one = self.uses[container], set(), "FROM bodies WHERE container = ? AND member = ?"
        uses.subtract(members)
        for member in members:
            if found := self._waiting.execute(
                f"SELECT data, reason, detail {this_one}", (container, member)
            ).fetchone():
                yield member, Drop(*found[1:]) if found[1] else found[0]
                if not uses[member]:
                    self._waiting.execute(f"DELETE {this_one}", (container, member))
            else:
                to_come.add(member)
        while to_come:
            name, member, body = next(self._passing)
            if self.uses[name][member]:
                cells = (None, body.reason, body.detail) if isinstance(body, Drop) else (body, None, None)
                self._waiting.execute("INSERT INTO bodies VALUES (?, ?, ?, ?, ?)", (name, member, *cells))
            if name == container and member in to_come:
                to_come.remove(member)
                yield member, body
