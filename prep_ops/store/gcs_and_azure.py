"""A store under a prefix in Google Cloud Storage or in Azure Blob Storage."""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, PreconditionError
from obstore.store import AzureStore, GCSStore

from prep_ops.checksums import hasher_for
from prep_ops.clouds import ConnectionSource, bucket_and_key, usual_connections
from prep_ops.concurrency import thread_map
from prep_ops.errors import DeniedError, InputError, StoreError
from prep_ops.store.base import Store, StoredFile

_CHUNK_BYTES = 16 * 2**20
_SECONDS_FOR_A_CLIENT = 180  # Its connection is then asked again, so that rotated keys are picked up.
_AZURE_FIELDS = {
    "accountname": "account_name",
    "accountkey": "account_key",
    "blobendpoint": "endpoint",
    "sharedaccesssignature": "sas_key",
    "usedevelopmentstorage": "use_emulator",
}


def _azure_settings(connection_string: str) -> dict[str, str]:
    fields = {
        name.strip().lower(): value for name, _, value in (each.partition("=") for each in connection_string.split(";"))
    }
    if "endpointsuffix" in fields:
        fields.setdefault("blobendpoint", f"https://{fields.get('accountname')}.blob.{fields['endpointsuffix']}")
    fields.setdefault("accountname", fields.get("blobendpoint", "").partition("://")[2].partition(".")[0])
    return {ours: fields[theirs] for theirs, ours in _AZURE_FIELDS.items() if fields.get(theirs)}


@lru_cache(64)
def _client(bucket: str, connection: ConnectionSource | None, _pid: int, _period: int) -> Any:
    """What the connection does not say, obstore takes from the environment."""
    (scheme, _, name), settings = bucket.partition("://"), dict(connection() if connection else {})
    endpoint, is_anonymous = settings.pop("endpoint_url", None), settings.pop("is_anonymous", False)
    if scheme == "az":
        from_the_machine = "" if settings else os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
        settings = _azure_settings(settings.pop("connection_string", from_the_machine)) | settings
    settings |= {"endpoint" if scheme == "az" else "base_url": endpoint} if endpoint else {}
    settings |= {"skip_signature": True} if is_anonymous else {}
    seconds = timedelta(seconds=float(os.environ.get("PREP_OPS_S3_TIMEOUT") or 60))
    # The clouds' own addresses are HTTPS, so this only lets a user name an emulator.
    options = {
        "client_options": {"allow_http": True, "timeout": 2 * seconds},
        "retry_config": {"retry_timeout": seconds},
    }
    kind: Any = AzureStore if scheme == "az" else GCSStore
    return kind(name, **options, **settings)


class CloudStore(Store):
    def __init__(self, url: str, connection: ConnectionSource | None = None) -> None:
        self.url, self._connection, self._proved_writable = url.rstrip("/"), connection, False
        self._bucket, prefix = bucket_and_key(self.url)
        self._scheme, self._prefix = url.partition("://")[0], f"{prefix}/" if prefix else ""
        if "://" not in self.url or self._bucket.endswith("://"):
            raise InputError(f"{url}: give {self._scheme}://bucket/prefix")

    @contextmanager
    def _asking(self, action: str, key: str) -> Iterator[Any]:
        connection = self._connection or usual_connections.get(self._scheme)
        try:
            yield _client(self._bucket, connection, os.getpid(), int(time.time() // _SECONDS_FOR_A_CLIENT))
        except (BaseError, FileNotFoundError, ValueError) as error:
            cause = " ".join(str(error).partition("\n\nDebug source")[0].split())
            kind = DeniedError if isinstance(error, PermissionDeniedError) else StoreError
            raise kind(f"cannot {action} {self.describe(key)}: {cause}") from error

    def read(self, key: str) -> tuple[bytes, str] | None:
        with self._asking("read", key) as client, suppress(FileNotFoundError):
            reply = client.get(self._prefix + key)
            # Google's conditions name a generation.
            version = reply.meta["version" if self._scheme == "gs" else "e_tag"]
            return bytes(reply.bytes()), version
        return None

    def read_range(self, key: str, offset: int, length: int) -> bytes:
        with self._asking("read", key) as client:
            return bytes(client.get_range(self._prefix + key, start=offset, length=length)) if length else b""

    def write(self, key: str, data: bytes, *, if_version: str | None) -> bool:
        self._prove_writable()
        try:
            # A write can land and lose its answer; the retry is then refused because of that very write.
            return self._put(key, data, if_version) or self._holds(key, data)
        except StoreError:
            if self._holds(key, data):
                return True
            raise

    def _holds(self, key: str, data: bytes) -> bool:
        return (self.read(key) or [None])[0] == data

    def _put(self, key: str, data: bytes, if_version: str | None) -> bool:
        mode = {"e_tag": if_version, "version": if_version} if if_version else "create"
        with self._asking("write", key) as client, suppress(AlreadyExistsError, PreconditionError, FileNotFoundError):
            client.put(self._prefix + key, data, mode=mode, use_multipart=False)
            return True
        return False

    def leave(self, key: str, data: bytes) -> None:
        with self._asking("write", key) as client:
            client.put(self._prefix + key, data, use_multipart=False)

    def upload(self, key: str, path: Path, checksum: str, *, over_damage: bool = False) -> bool:
        self._prove_writable()
        size, present = path.stat().st_size, None if over_damage else self._head(key)
        if present and (present.meta["size"], present.attributes.get("checksum")) == (size, checksum):
            return False
        with self._asking("write", key) as client:
            client.put(
                self._prefix + key, path, attributes={"checksum": checksum}, chunk_size=_CHUNK_BYTES, max_concurrency=8
            )
        if not (stored := self.stat(key)) or stored.size != size:
            self.delete([key])
            raise StoreError(f"{self.describe(key)}: sent {size} bytes, but the server kept {stored and stored.size}")
        return True

    def copy(self, key: str, new_key: str) -> None:
        with self._asking("copy", key) as client:
            client.copy(self._prefix + key, self._prefix + new_key)
        if not (old := self.stat(key)) or not (new := self.stat(new_key)) or old.size != new.size:
            raise StoreError(f"{self.describe(new_key)}: the server's copy is not whole")

    def _chunks(self, key: str) -> Iterator[bytes]:
        if not (entry := self.stat(key)):
            raise StoreError(f"cannot read {self.describe(key)}: it is gone")
        return thread_map(lambda at: self.read_range(key, at, _CHUNK_BYTES), range(0, entry.size, _CHUNK_BYTES), 4)

    def download(self, key: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._chunks(key))

    def holds(self, key: str, checksum: str) -> bool:
        hasher = hasher_for(checksum)
        for chunk in self._chunks(key):
            hasher.update(chunk)
        return bool(hasher.hexdigest() == checksum)

    def _head(self, key: str) -> Any:
        with self._asking("read", key) as client, suppress(FileNotFoundError):
            return client.get(self._prefix + key, options={"head": True})
        return None

    def _entry(self, meta: Any) -> StoredFile:
        return StoredFile(meta["path"].removeprefix(self._prefix), meta["size"], (meta["e_tag"] or "").strip('"'))

    def stat(self, key: str) -> StoredFile | None:
        return self._entry(head.meta) if (head := self._head(key)) else None

    def entries(self, prefix: str) -> Iterator[StoredFile]:
        with self._asking("list", prefix) as client:
            for page in client.list((self._prefix + prefix).rstrip("/") or None, chunk_size=1_000):
                yield from map(self._entry, page)

    def folders(self) -> list[str]:
        with self._asking("list", "") as client:
            found = client.list_with_delimiter(self._prefix.rstrip("/") or None)["common_prefixes"]
        return sorted(each.removeprefix(self._prefix) for each in found)

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            with self._asking("delete", key) as client, suppress(FileNotFoundError):
                client.delete(self._prefix + key)

    def _prove_writable(self) -> None:
        """An emulator or a proxy may ignore conditions."""
        if self._proved_writable:
            return
        self.leave(probe := f".probes/{uuid.uuid4().hex}", b"first")
        try:
            _, version = self.read(probe) or (b"", None)
            answers = [self._put(probe, data, old) for data, old in ((b"a", None), (b"b", version), (b"c", version))]
        finally:
            self.delete([probe])
        if answers != [False, True, False]:
            raise StoreError(
                f"{self.url}: this server ignores conditional writes, so two builds could overwrite each other; "
                "it cannot be a store"
            )
        self._proved_writable = True


class ExportBucket(CloudStore):
    """It only takes files, so it needs no right to delete."""

    def _prove_writable(self) -> None:
        pass
