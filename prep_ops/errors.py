"""The failures that users are told about, and the reasons for which a row is dropped."""

import difflib
import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from prep_ops.redaction import without_secrets

REPAIR_ADVICE = "run `prep-ops verify NAME --repair`"
NEEDS_THE_FULL_PACKAGE = "prep-ops-reader only reads releases; install prep-ops in its place for this"


class PrepOpsError(Exception):
    """A failure whose message names its cause. `exit_status` is what the command line exits with.

    Where a build was refused, or some work was done before the failure, `report` is the report of that.
    """

    exit_status = 3

    def __init__(self, message: str = "", report: Any = None) -> None:
        super().__init__(without_secrets(message))
        self.report = report

    def after(self, report: Any, words: str = "") -> Self:
        self.report, self.args = report, (words + str(self),)
        return self


class CheckError(PrepOpsError):
    """A gate refused a build, or a stored file, hash or count is wrong."""

    exit_status = 1


class RefusedError(CheckError):
    """A gate stopped the build, or would. Nothing that it fetched is lost."""


class InputError(PrepOpsError):
    """The spec, the source or an argument is wrong. Trying again will not help."""

    exit_status = 2


class AbsentError(InputError):
    """A source's file is not there. Some sources then try another name for it."""


class StoreError(PrepOpsError):
    """The store, the disk or the network failed. Trying again may help."""

    exit_status = 3


class UsersCodeError(PrepOpsError):
    """The code that a spec names raised an exception. The message has several lines: it holds the traceback."""

    def __init__(self, message: str, may_pass: bool = False, cause: str = "", needs_fewer: bool = False) -> None:
        super().__init__(message)
        self.cause = cause  # In one line.
        self.needs_fewer = needs_fewer  # Whether it ran out of memory or time, so that a smaller batch may pass.
        self.exit_status = (StoreError if may_pass else InputError).exit_status


class OutageError(StoreError):
    """Most of a part's URLs failed for now. Its successes are stored, and a retry asks for the rest."""


class DeniedError(StoreError):
    """Google or Azure answered 403."""


class DiskFullError(StoreError):
    """There is no room for what must be written."""


TRANSIENT_REASONS = ("timeout", "dns", "connection", "rate_limited", "server_error")
REVIEW = "review"  # The rule of a row that a person has dropped.
DELIBERATE_REASONS = ("filtered", "duplicate", "excluded", "taken_down")
FINAL_REASONS = (
    "not_found", "forbidden", "http_error", "tls", "too_large", "robots", "opt_out", "private_host", "placeholder",
    "hash_mismatch", "missing_file", "bad_row", "undecodable", "too_many_pixels", "empty_crop", "lost", "archived",
    "signal_failed", "edit_failed",
)  # fmt: skip
DROP_REASONS = TRANSIENT_REASONS + FINAL_REASONS + DELIBERATE_REASONS


class Drop(Exception):
    """One picture cannot be used. It is counted under `reason`, and the build goes on. `status` is an HTTP status."""

    def __init__(self, reason: str, detail: str = "", status: int | None = None) -> None:
        super().__init__(reason, detail, status)
        self.reason, self.status = reason, status
        # Details quote servers and file names, which may be long or not be valid Unicode.
        self.detail = without_secrets(detail)[:300].encode(errors="backslashreplace").decode()


def if_too_large(size: int, cap: int) -> Drop | None:
    return Drop("too_large", f"{size:,} bytes is over the cap of {cap:,}") if size > cap else None


@contextmanager
def disk_errors_explained() -> Iterator[None]:
    """Report what the operating system refuses, such as a full disk, as a `StoreError`."""
    try:
        yield
    except OSError as error:
        place = error.filename or "the store or the scratch folder ($PREP_OPS_SCRATCH)"
        raise store_error(place, error) from error


def store_error(what: str, error: OSError) -> StoreError:
    kind = DiskFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else StoreError
    return kind(f"{what}: {error.strerror or error}")


def is_our_shortage(error: BaseException | None) -> bool:
    """Whether this machine ran out of open files or memory, which is no fault of a host or an image."""
    shortages = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS)
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in shortages:
            return True
        error = error.__cause__
    return False


def require_a_spare_file() -> None:
    """Raises the system's own error if this process cannot open one more file."""
    os.close(os.open(os.devnull, os.O_RDONLY))


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A clause naming the choice nearest to a misspelt word, or nothing."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
