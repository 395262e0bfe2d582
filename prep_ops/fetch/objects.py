"""Images that a list names by their `s3://` address."""

from collections.abc import Iterator, Sequence

import urllib3
from botocore.exceptions import BotoCoreError, ClientError, ConnectionError, HTTPClientError, IncompleteReadError

from prep_ops.concurrency import thread_map
from prep_ops.errors import Drop, StoreError
from prep_ops.fetch.access import connection_for
from prep_ops.fetch.validators import Fetched, Validators
from prep_ops.fetch.verdicts import status_failure
from prep_ops.spec.sections import Download
from prep_ops.store.s3_client import s3_client

# These say that our settings are wrong, and nothing about an image.
_OUR_FAULTS = ("NoSuchBucket", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_MOST_THREADS = 64


def fetch_objects(requests: Sequence[tuple[str, Validators]], settings: Download) -> Iterator[Fetched | Drop]:
    """An answer for each request, in order."""
    threads = min(settings.per_host, settings.connections, _MOST_THREADS)
    return thread_map(lambda request: _fetch(*request, settings.max_bytes), requests, threads=threads)


def _fetch(location: str, known: Validators, max_bytes: int) -> Fetched | Drop:
    bucket, _, key = location.removeprefix("s3://").partition("/")
    if not key:
        return Drop("not_found", "the address has no key")
    try:
        condition = {"IfNoneMatch": known.etag} if known.etag else {}
        reply = s3_client(connection_for(location)).get_object(Bucket=bucket, Key=key, **condition)
        with reply["Body"]:
            if (size := reply["ContentLength"]) > max_bytes:
                return Drop("too_large", f"{size:,} bytes is over the cap of {max_bytes:,}")
            return Fetched(reply["Body"].read(), Validators(reply.get("ETag")))
    except ClientError as error:
        if error.response.get("Error", {}).get("Code") in _OUR_FAULTS:
            raise StoreError(f"cannot read {location}: {error}") from None
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        return Fetched(None, known) if status == 304 else status_failure(status)
    except (ConnectionError, HTTPClientError, IncompleteReadError, urllib3.exceptions.HTTPError) as error:
        return Drop("connection", str(error))
    except BotoCoreError as error:
        raise StoreError(f"cannot read {location}: {error}") from None
