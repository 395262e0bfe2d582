"""Choosing the kind of store that a location names."""

import os
from pkgutil import resolve_name

from prep_ops.clouds import CLOUDS, SCHEMES, ConnectionSource, cloud_of
from prep_ops.errors import InputError
from prep_ops.store.base import Store
from prep_ops.store.folder import FolderStore


def open_store(
    location: str | os.PathLike[str] | None, connection: ConnectionSource | None = None, is_for_exports: bool = False
) -> Store:
    url = os.fspath(location) if location else os.environ.get("PREP_OPS_STORE")
    if not url:
        raise InputError("no store was given: pass --store, set `store` in the spec, or set $PREP_OPS_STORE")
    if "://" not in url:
        return FolderStore(url)
    if not (scheme := cloud_of(url)):
        raise InputError(f"{url}: a store is a folder, or bucket/prefix after one of {SCHEMES}")
    try:
        kind = resolve_name(CLOUDS[scheme].export_bucket if is_for_exports else CLOUDS[scheme].store)
    except ModuleNotFoundError as error:
        raise InputError(f"{url}: {scheme}:// needs {error.name}; install the extra [clouds]") from None
    store: Store = kind(url, connection)
    return store
