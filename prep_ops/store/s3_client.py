"""The process's boto3 client, and where its credentials come from."""

import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

# Returns access_key, secret_key, token, endpoint_url, region_name, verify and addressing_style.
ConnectionSource = Callable[[], dict[str, Any]]

_connection: ConnectionSource | None = None
_clients: dict[tuple[int, ConnectionSource | None], Any] = {}
_lock = threading.Lock()


def use_connection(connection: ConnectionSource | None) -> None:
    """Take credentials from a callback in place of boto3's chain. It is asked again every few minutes."""
    global _connection
    _connection = connection


def s3_client(connection: ConnectionSource | None = None) -> Any:
    # Keyed by process too: a forked child must not share its parent's sockets.
    key = os.getpid(), connection or _connection
    if (client := _clients.get(key)) is None:
        with _lock:
            client = _clients.get(key) or _clients.setdefault(key, _new_client(key[1]))
    return client


def _new_client(connection: ConnectionSource | None) -> Any:
    import boto3
    import botocore.session
    from botocore.config import Config

    session = botocore.session.get_session()
    settings = connection() if connection else {}
    if connection and settings.get("access_key"):
        session._credentials = _refreshing_credentials(connection)
    timeout = float(os.environ.get("PREP_OPS_S3_TIMEOUT") or 60)
    options: dict[str, Any] = {
        "connect_timeout": min(timeout, 10),
        "read_timeout": timeout,
        "max_pool_connections": 64,
        "retries": {"mode": "standard", "total_max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS") or 5)},
    }
    if settings.get("addressing_style"):
        options["s3"] = {"addressing_style": settings["addressing_style"]}
    # S3-compatible servers reject or keep boto3's checksum trailers, and our own SHA-256 checks every file anyway.
    for option in ("request_checksum_calculation", "response_checksum_validation"):
        options[option] = os.environ.get(f"AWS_{option.upper()}", "when_required").lower()
    return boto3.Session(botocore_session=session).client(
        "s3",
        endpoint_url=settings.get("endpoint_url"),
        region_name=settings.get("region_name"),
        verify=settings.get("verify"),
        config=Config(**options),
    )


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
