"""Choosing the kind of store that a location names."""

import os

from prep_ops.errors import InputError
from prep_ops.store.base import Store
from prep_ops.store.folder import FolderStore
from prep_ops.store.s3_client import ConnectionSource


def open_store(location: str | os.PathLike[str] | None, connection: ConnectionSource | None = None) -> Store:
    url = os.fspath(location) if location else os.environ.get("PREP_OPS_STORE")
    if not url:
        raise InputError("no store was given: pass --store, set `store` in the spec, or set $PREP_OPS_STORE")
    if url.startswith("s3://"):
        from prep_ops.store.s3 import S3Store  # It loads botocore.

        return S3Store(url, connection)
    if "://" in url:
        raise InputError(f"{url}: a store is a folder or s3://bucket/prefix")
    return FolderStore(url)
