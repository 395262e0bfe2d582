"""The process's S3 clients, and where their credentials come from."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from prep_ops.clouds import ConnectionSource, usual_connections
from prep_ops.errors import InputError

_clients: dict[tuple[int, ConnectionSource | None], Any] = {}
_lock = threading.Lock()
_of_thread = threading.local()
_FIRST_WAIT = 3.0


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()  # Another thread may have held it.


os.register_at_fork(after_in_child=_after_fork)


def s3_client(connection: ConnectionSource | None = None) -> Any:
    """The connection gives any of access_key, secret_key, token, profile, is_anonymous, requester_pays, endpoint_url,
    region_name and verify, and `config`, which has arguments for botocore's Config.
    """
    # Keyed by process too: a forked child must not share its parent's sockets.
    key = os.getpid(), connection or usual_connections.get("s3")
    if (client := _clients.get(key)) is None:
        with _lock:
            client = _clients.get(key) or _clients.setdefault(key, _new_client(key[1]))
    return client


@contextmanager
def impatience() -> Iterator[None]:
    """This thread's requests are tried again after a few silent seconds, and then wait twice as long each time."""
    _of_thread.wait = _FIRST_WAIT
    try:
        yield
    finally:
        _of_thread.wait = None


def _shorten_the_wait(request: Any, **_: Any) -> None:
    """An older botocore passes over this, and waits for its usual timeout."""
    if wait := getattr(_of_thread, "wait", None):
        request.context["read_timeout"] = min(wait, request.context["client_config"].read_timeout)
        _of_thread.wait = 2 * wait


def _new_client(connection: ConnectionSource | None) -> Any:
    import boto3
    import botocore.session
    from botocore.credentials import CredentialResolver
    from botocore.exceptions import ProfileNotFound

    from prep_ops.store.s3_retries import Keys, Retries

    settings = connection() if connection else {}
    session = botocore.session.Session(profile=settings.get("profile"))

    def read_keys(chain: Any = None) -> Any:
        if connection and settings.get("access_key"):
            return _refreshing_credentials(connection)
        return (
            chain.load_credentials() if chain else boto3.Session(profile_name=settings.get("profile")).get_credentials()
        )

    try:
        first = None if settings.get("is_anonymous") else read_keys(session.get_component("credential_provider"))
        keys = first and Keys(first, read_keys)
        session.register_component("credential_provider", CredentialResolver([keys] if keys else []))
        client = boto3.Session(botocore_session=session).client(
            "s3",
            endpoint_url=settings.get("endpoint_url"),
            region_name=settings.get("region_name"),
            verify=settings.get("verify"),
            config=_config(settings),
        )
    except ProfileNotFound as error:
        raise InputError(str(error)) from None
    client.meta.events.register("request-created.s3", _shorten_the_wait)
    has_own_limit = os.environ.get("AWS_MAX_ATTEMPTS") or "retries" in settings.get("config", {})
    Retries(client, keys, lambda: 0 if has_own_limit or getattr(_of_thread, "wait", None) else _timeout())
    if settings.get("requester_pays"):
        client.meta.events.register("before-call.s3", _accept_the_charges)
    return client


def _accept_the_charges(params: dict[str, Any], **_: Any) -> None:
    params["headers"]["x-amz-request-payer"] = "requester"


def _timeout() -> float:
    return float(os.environ.get("PREP_OPS_S3_TIMEOUT") or 60)


def _config(settings: dict[str, Any]) -> Any:
    from botocore import UNSIGNED
    from botocore.config import Config

    timeout = _timeout()
    options: dict[str, Any] = {
        "connect_timeout": min(timeout, 10),
        "read_timeout": timeout,
        "max_pool_connections": 64,
        "retries": {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS") or 5)},
    }
    # S3-compatible servers reject or keep boto3's checksum trailers, and we check every file ourselves anyway.
    for option in ("request_checksum_calculation", "response_checksum_validation"):
        options[option] = os.environ.get(f"AWS_{option.upper()}", "when_required").lower()
    options |= settings.get("config", {})
    if settings.get("is_anonymous"):
        options["signature_version"] = UNSIGNED
    return Config(**options)


def _refreshing_credentials(connection: ConnectionSource) -> Any:
    from botocore.credentials import RefreshableCredentials

    def fetch() -> dict[str, Any]:
        settings = connection()
        # botocore renews 15 minutes before expiry, so this asks again after 3.
        expiry = datetime.now(UTC) + timedelta(minutes=18)
        return {key: settings.get(key) for key in ("access_key", "secret_key", "token")} | {
            "expiry_time": expiry.isoformat()
        }

    return RefreshableCredentials.create_from_metadata(fetch(), fetch, "airflow-connection")
