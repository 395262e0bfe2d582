"""A private PostgreSQL server on loopback, from programs that the machine already has."""

import glob
import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

_USUAL_PLACES = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin")


def find_programs() -> Path | None:
    """The folder of the newest server. Most systems keep it off the PATH."""
    found = [path for place in _USUAL_PLACES for path in glob.glob(f"{place}/initdb")]
    newest = max(found, key=lambda path: list(map(int, re.findall(r"\d+", path))), default=None)
    initdb = shutil.which("initdb") or newest
    return Path(initdb).resolve().parent if initdb else None


class Postgres:
    def __init__(self, programs: Path, home: Path, password: str, port: int) -> None:
        self.url = f"postgresql+psycopg2://airflow:{password}@127.0.0.1:{port}/postgres"
        self.folder = home / "postgres"
        self.options: dict[str, Any] = {"cwd": "/"}
        if os.geteuid() == 0:  # It refuses to run as root, and another user may not be able to enter `home`.
            user = pwd.getpwnam("nobody")
            self.options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            self.folder = _folder_for_another_user(self.folder, user)
        self._programs, self._password, self._port = programs, password, str(port)
        self.command = [str(programs / "postgres"), "-D", str(self.folder / "data"), "-h", "127.0.0.1"]
        self.command += ["-p", self._port, "-k", "", "-c", "max_connections=200"]

    def create(self) -> None:
        if (self.folder / "data/PG_VERSION").exists():
            return
        self.folder.mkdir(0o700, exist_ok=True)
        (password := self.folder / "password").write_text(self._password)
        login = ["-U", "airflow", f"--pwfile={password}", "--auth=scram-sha-256"]
        command = [str(self._programs / "initdb"), "-D", str(self.folder / "data"), *login, "-E", "UTF8", "--locale=C"]
        done = subprocess.run(command, capture_output=True, text=True, **self.options)
        password.unlink()
        if done.returncode:
            raise RuntimeError(f"PostgreSQL's initdb failed: {done.stderr.strip()}")

    def is_ready(self) -> bool:
        command = [str(self._programs / "pg_isready"), "-q", "-h", "127.0.0.1", "-p", self._port]
        return subprocess.run(command).returncode == 0


def _folder_for_another_user(link: Path, user: pwd.struct_passwd) -> Path:
    if not link.exists():
        link.unlink(missing_ok=True)
        link.symlink_to(tempfile.mkdtemp(prefix="prep-ops-postgres-"))
        os.chown(link, user.pw_uid, user.pw_gid)
    return link.resolve()
