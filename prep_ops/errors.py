"""The failures that users are told about, and the reasons for which a row is dropped."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class PrepOpsError(Exception):
    """A failure whose message names its cause. `exit_status` is what the command line exits with."""

    exit_status = 3


class CheckError(PrepOpsError):
    """A gate refused a build, or a stored file, hash or count is wrong."""

    exit_status = 1


class InputError(PrepOpsError):
    """The spec, the source or an argument is wrong. Trying again will not help."""

    exit_status = 2


class AbsentError(InputError):
    """A remote file cannot be had. Some sources then try another name for it."""


class StoreError(PrepOpsError):
    """The store, the disk or the network failed. Trying again may help."""

    exit_status = 3


TRANSIENT_REASONS = ("timeout", "dns", "connection", "rate_limited", "server_error")
DELIBERATE_REASONS = ("filtered", "duplicate", "excluded", "taken_down")
FINAL_REASONS = (
    "not_found", "forbidden", "http_error", "tls", "too_large", "robots", "opt_out", "private_host", "placeholder",
    "hash_mismatch", "missing_file", "bad_row", "undecodable", "too_many_pixels", "empty_crop",
)  # fmt: skip
DROP_REASONS = TRANSIENT_REASONS + FINAL_REASONS + DELIBERATE_REASONS


class Drop(Exception):
    """One picture cannot be used. It is counted under `reason`, and the build goes on."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        # Details quote servers and file names, which may be long or not be valid Unicode.
        self.detail = detail[:300].encode(errors="backslashreplace").decode()


@contextmanager
def disk_errors_explained() -> Iterator[None]:
    """Report what the operating system refuses, such as a full disk, as a `StoreError`."""
    try:
        yield
    except OSError as error:
        place = error.filename or "the store or the scratch folder ($PREP_OPS_SCRATCH)"
        raise StoreError(f"{place}: {error.strerror or error}") from error


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A clause naming the choice nearest to a misspelt word, or nothing."""
    nearest = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
