"""Images that a list names by their address in a bucket."""

from collections.abc import Iterator, Sequence

import urllib3
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError, IncompleteReadError

from prep_ops.clouds import bucket_and_key, cloud_of
from prep_ops.concurrency import thread_map
from prep_ops.errors import DeniedError, Drop, StoreError, if_too_large
from prep_ops.fetch.access import connection_for
from prep_ops.fetch.locations import in_bucket
from prep_ops.fetch.validators import Fetched, Validators
from prep_ops.fetch.verdicts import status_failure
from prep_ops.spec.sections import Download
from prep_ops.store.s3 import error_code
from prep_ops.store.s3_client import s3_client

# These say that our settings are wrong, and nothing about an image.
_OUR_FAULTS = (
    *("NoSuchBucket", "InvalidAccessKeyId", "SignatureDoesNotMatch", "RequestTimeTooSkewed"),
    *("ExpiredToken", "InvalidToken", "TokenRefreshRequired"),
)
_MOST_THREADS = 64


def fetch_objects(requests: Sequence[tuple[str, Validators]], settings: Download) -> Iterator[Fetched | Drop]:
    """An answer for each request, in order."""
    threads = min(settings.per_host, settings.connections, _MOST_THREADS)
    return thread_map(lambda request: _fetch(*request, settings.max_bytes), requests, threads=threads)


def if_archived(error: BaseException | None) -> Drop | None:
    advice = "InvalidObjectState: restore the object, and build with --retry-reason archived"
    return Drop("archived", advice) if error_code(error) == "InvalidObjectState" else None


def _fetch(location: str, known: Validators, max_bytes: int) -> Fetched | Drop:
    if not bucket_and_key(location)[1]:
        return Drop("not_found", "the address has no key")
    return (_from_s3 if cloud_of(location) == "s3" else _from_any_store)(location, known, max_bytes)


def _from_any_store(location: str, known: Validators, max_bytes: int) -> Fetched | Drop:
    store, key = in_bucket(location)
    try:
        if (entry := store.stat(key)) and entry.version == known.etag:
            return Fetched(None, known)
        if entry and (drop := if_too_large(entry.size, max_bytes)):
            return drop
        if entry and (found := store.read(key)):
            return Fetched(found[0], Validators(entry.version))
    except DeniedError:
        next(store.entries(key), None)  # A wrong login gets a 403 too, and then this raises.
        return status_failure(403)
    except StoreError as error:
        if not isinstance(error.__cause__, ValueError):  # That is for a key which no object can have.
            raise
    return Drop("not_found", "the bucket has no such key")


def _from_s3(location: str, known: Validators, max_bytes: int) -> Fetched | Drop:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    try:
        condition = {"IfNoneMatch": known.etag} if known.etag else {}
        reply = s3_client(connection_for(location)).get_object(Bucket=bucket, Key=key, **condition)
        with reply["Body"]:
            if drop := if_too_large(reply["ContentLength"], max_bytes):
                return drop
            return Fetched(reply["Body"].read(), Validators(reply.get("ETag")))
    except ClientError as error:
        if (code := error_code(error)) in _OUR_FAULTS:
            raise StoreError(f"cannot read {location}: {error}") from None
        if (status := error.response["ResponseMetadata"]["HTTPStatusCode"]) == 304:
            return Fetched(None, known)
        return if_archived(error) or Drop(status_failure(status).reason, f"HTTP {status} {code}", status)
    except (ConnectionError, HTTPClientError, IncompleteReadError, urllib3.exceptions.HTTPError) as error:
        return Drop("connection", str(error))
    except BotoCoreError as error:
        raise StoreError(f"cannot read {location}: {error}") from None
