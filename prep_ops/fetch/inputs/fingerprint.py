"""A cheap look at a location, to notice that it has changed."""

import hashlib
import os

from prep_ops.clouds import cloud_of
from prep_ops.errors import AbsentError
from prep_ops.fetch.locations import expand, find_file, is_http, split_at_archive, walk, without_braces
from prep_ops.store.base import file_sha256


def fingerprint(location: str) -> str | None:
    """None while there is nothing at the location."""
    location, _ = split_at_archive(location)
    if len(spelled := without_braces(location)) > 1 and not os.path.exists(location):
        each = list(map(fingerprint, spelled))
        return hashlib.sha256(repr(each).encode()).hexdigest() if all(each) else None
    if is_http(location):
        return _of_url(location)
    if found := find_file(location):
        return found.version
    if os.path.isdir(location) or (cloud_of(location) and not any(character in location for character in "*?[")):
        files = walk(location)
    else:
        files = filter(None, map(find_file, expand(location)))
    hasher, count = hashlib.sha256(), 0
    for file in files:
        hasher.update(os.fsencode(f"{file.name}\0{file.version}\0"))
        count += 1
    return hasher.hexdigest() if count else None


def fingerprint_by_content(location: str, folder: str) -> str | None:
    """For files whose times and folder change with every checkout."""
    lines = [f"{os.path.relpath(path, folder)} {file_sha256(path)}" for path in expand(split_at_archive(location)[0])]
    return hashlib.sha256(os.fsencode("\0".join(lines))).hexdigest() if lines else None


def _of_url(url: str) -> str | None:
    from prep_ops.fetch import http_files

    def look() -> str:
        with http_files.get(url) as reply:
            if "ETag" in reply.headers or "Last-Modified" in reply.headers:
                return " ".join(reply.headers.get(name, "") for name in ("ETag", "Last-Modified", "Content-Length"))
            hasher = hashlib.sha256()
            for chunk in reply.iter_content(2**16):
                hasher.update(chunk)
            return hasher.hexdigest()

    try:
        return http_files.with_retries(url, look)
    except AbsentError:
        return None
