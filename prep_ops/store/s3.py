"""A store under an S3 prefix."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import urllib3
from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.exceptions import BotoCoreError, ClientError

from prep_ops.checksums import hasher_for
from prep_ops.clouds import ConnectionSource
from prep_ops.errors import InputError, StoreError
from prep_ops.store.base import Store, StoredFile
from prep_ops.store.s3_client import impatience, s3_client

Result = TypeVar("Result")

_TRANSFER = TransferConfig(
    multipart_threshold=16 * 2**20,
    multipart_chunksize=16 * 2**20,
    max_concurrency=8,
    preferred_transfer_client="classic",
)
_ABSENT = ("404", "NoSuchKey")
_DENIED = ("403", "AccessDenied")
_BODY_ATTEMPTS = 3


def error_code(error: BaseException | None) -> str:
    return str(error.response.get("Error", {}).get("Code")) if isinstance(error, ClientError) else ""


class S3Store(Store):
    def __init__(self, url: str, connection: ConnectionSource | None = None) -> None:
        self._connection = connection
        self.url = url.rstrip("/")
        self._bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._proved_writable = False
        self._quotes_etags = True
        if not self._bucket:
            raise InputError(f"{url}: an S3 location is s3://bucket/prefix")

    def read(self, key: str) -> tuple[bytes, str] | None:
        with self._explained("read", key):
            try:
                return self._get(key, lambda reply: (reply["Body"].read(), reply["ETag"]))
            except ClientError as error:
                if self._means_absent(error, key):
                    return None
                raise

    def read_range(self, key: str, offset: int, length: int) -> bytes:
        with self._explained("read", key), impatience():
            return self._get(key, lambda reply: reply["Body"].read(), Range=f"bytes={offset}-{offset + length - 1}")

    def write(self, key: str, data: bytes, *, if_version: str | None) -> bool:
        self._prove_writable()
        try:
            if self._put(key, data, if_version):
                return True
        except StoreError:
            if self._holds(key, data):
                return True
            raise
        # A write can land and lose its answer; boto3's own retry is then refused because of that very write.
        return self._holds(key, data)

    def leave(self, key: str, data: bytes) -> None:
        with self._explained("write", key), impatience():
            self._client.put_object(**self._at(key), Body=data)

    def upload(self, key: str, path: Path, checksum: str, *, over_damage: bool = False) -> bool:
        self._prove_writable()
        size = path.stat().st_size
        present = None if over_damage else self._head(key)
        if present and present["ContentLength"] == size and checksum in present["Metadata"].values():
            return False
        with self._explained("write", key):
            self._client.upload_file(
                str(path), **self._at(key), ExtraArgs={"Metadata": {"checksum": checksum}}, Config=_TRANSFER
            )
        stored = self.stat(key)
        if not stored or stored.size != size:
            self.delete([key])
            raise StoreError(f"{self.describe(key)}: sent {size} bytes, but the server kept {stored and stored.size}")
        return True

    def copy(self, key: str, new_key: str) -> None:
        if not (head := self._head(key)):
            raise StoreError(f"cannot copy {self.describe(key)}: it is gone")
        options = {"Metadata": head["Metadata"], "MetadataDirective": "REPLACE"}  # A copy in parts would lose it.
        with self._explained("copy", key):
            self._client.copy(self._at(key), **self._at(new_key), ExtraArgs=options, Config=_TRANSFER)
        if not (stored := self.stat(new_key)) or stored.size != head["ContentLength"]:
            raise StoreError(f"{self.describe(new_key)}: the server's copy is not whole")

    def download(self, key: str, path: Path) -> None:
        with self._explained("read", key):
            self._client.download_file(**self._at(key), Filename=str(path), Config=_TRANSFER)

    def holds(self, key: str, checksum: str) -> bool:
        def digest(reply: Any) -> str:
            hasher = hasher_for(checksum)
            for chunk in reply["Body"].iter_chunks(2**20):
                hasher.update(chunk)
            return str(hasher.hexdigest())

        with self._explained("read", key):
            return self._get(key, digest) == checksum

    def stat(self, key: str) -> StoredFile | None:
        head = self._head(key)
        return StoredFile(key, head["ContentLength"], head["ETag"].strip('"')) if head else None

    def entries(self, prefix: str) -> Iterator[StoredFile]:
        for page in self._pages(f"{prefix}/" if prefix else ""):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield StoredFile(item["Key"].removeprefix(self._prefix), item["Size"], item["ETag"].strip('"'))

    def folders(self) -> list[str]:
        found = (item["Prefix"] for page in self._pages("", Delimiter="/") for item in page.get("CommonPrefixes", ()))
        return sorted(prefix.removeprefix(self._prefix).rstrip("/") for prefix in found)

    def delete(self, keys: Sequence[str]) -> None:
        # One at a time: DeleteObjects needs a checksum that not every compatible server accepts.
        for key in keys:
            with self._explained("delete", key):
                self._client.delete_object(**self._at(key))

    @property
    def _client(self) -> Any:
        return s3_client(self._connection)

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + key}

    def _pages(self, prefix: str, **options: str) -> Iterator[Any]:
        with self._explained("list", prefix):
            paginator = self._client.get_paginator("list_objects_v2")
            yield from paginator.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix, **options)

    def _get(self, key: str, consume: Callable[[Any], Result], **options: str) -> Result:
        """boto3 retries a request, but not a body that stalls or breaks off."""
        attempt = 1
        while True:
            reply = self._client.get_object(**self._at(key), **options)
            try:
                return consume(reply)
            except (BotoCoreError, urllib3.exceptions.HTTPError):
                if (attempt := attempt + 1) > _BODY_ATTEMPTS:
                    raise

    def _head(self, key: str) -> Any:
        with self._explained("read", key):
            try:
                return self._client.head_object(**self._at(key))
            except ClientError as error:
                if self._means_absent(error, key):
                    return None
                raise

    def _means_absent(self, error: ClientError, key: str) -> bool:
        """S3 says "denied" for a missing key unless the whole bucket may be listed, so a listing has to tell."""
        if error_code(error) not in _DENIED:
            return error_code(error) in _ABSENT
        try:
            return self._first_key_from(key) != self._prefix + key
        except ClientError:
            return False

    def _first_key_from(self, prefix: str) -> str | None:
        page = self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + prefix, MaxKeys=1)
        return next((item["Key"] for item in page.get("Contents", ())), None)

    def _takes_a_right_etag(self, probe: str) -> bool:
        """Ceph, and so DigitalOcean Spaces, refuses an ETag in the quotes that it came with."""
        for quotes in (True, False):
            if (found := self.read(probe)) and self._put(probe, b"fourth", found[1] if quotes else found[1].strip('"')):
                self._quotes_etags = quotes
                return True
        return False

    def _holds(self, key: str, data: bytes) -> bool:
        current = self.read(key)
        return current is not None and current[0] == data

    def _put(self, key: str, data: bytes, if_version: str | None) -> bool:
        etag = if_version and (if_version if self._quotes_etags else if_version.strip('"'))
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        with self._explained("write", key):
            for attempt in range(5):
                try:
                    self._client.put_object(**self._at(key), Body=data, **condition)
                    return True
                except ClientError as error:
                    if error_code(error) in ("PreconditionFailed", *_ABSENT):
                        return False
                    if error_code(error) != "ConditionalRequestConflict":
                        raise
                    time.sleep(0.1 * 2**attempt)
        raise StoreError(f"{self.describe(key)}: other writers kept getting in the way")

    def _prove_writable(self) -> None:
        """Refuse a missing bucket, which some servers would create, and a server that ignores conditions."""
        if self._proved_writable:
            return
        with self._explained("open", ""):
            self._first_key_from("")  # A policy for one prefix allows this, and not HeadBucket.
        probe = f".probes/{uuid.uuid4().hex}"
        try:
            self._put(probe, b"first", None)
            ignored = self._put(probe, b"second", None) or self._put(probe, b"third", f'"{"0" * 32}"')
            intact = self._holds(probe, b"first")
            can_replace = self._takes_a_right_etag(probe)
        finally:
            self.delete([probe])
        if ignored:
            raise StoreError(
                f"{self.url}: this server ignores conditional writes (If-None-Match, If-Match), "
                "so two builds could overwrite each other; it cannot be a store"
            )
        if not intact:
            raise StoreError(f"{self.url}: this server does not give back the bytes that it was sent")
        if not can_replace:
            raise StoreError(f"{self.url}: this server refuses If-Match with a right ETag, so `latest` could not move")
        self._proved_writable = True

    @contextmanager
    def _explained(self, action: str, key: str) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error, urllib3.exceptions.HTTPError) as error:
            code = error_code(error)
            if code == "NoSuchBucket" or (code == "404" and action == "open"):
                raise StoreError(f"{self.url}: the bucket {self._bucket!r} does not exist") from None
            raise StoreError(f"cannot {action} {self.describe(key)}: {error}") from error


class ExportBucket(S3Store):
    """It only takes files, so it needs neither conditional writes nor the right to delete."""

    def _prove_writable(self) -> None:
        pass

    def write(self, key: str, data: bytes, *, if_version: str | None) -> bool:
        """Where the server refuses the condition itself, the version is compared here."""
        with suppress(StoreError):
            if super().write(key, data, if_version=if_version):
                return True
        if (self.read(key) or (b"", None))[1] != if_version:
            return False
        self.leave(key, data)
        return True
