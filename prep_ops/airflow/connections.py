"""Airflow connections, as the plain settings that the core takes."""

import functools
import os
from typing import Any

from airflow.sdk import BaseHook

from prep_ops.airflow.compat import AirflowNotFoundException
from prep_ops.errors import InputError
from prep_ops.store.s3_client import ConnectionSource


def _connection(conn_id: str) -> Any:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise InputError(f"Airflow has no connection {conn_id!r}") from None


def password(conn_id: str | None) -> str | None:
    return _connection(conn_id).password if conn_id else None


def aws_connection(conn_id: str | None) -> ConnectionSource | None:
    conn_id = conn_id or os.environ.get("PREP_OPS_AWS_CONN_ID")
    if not conn_id:
        return None
    # S3Hook would only warn of a mistyped id, and go on with the machine's own keys and endpoint.
    _connection(conn_id)
    return _source_for(conn_id)


@functools.cache  # Clients are kept by their connection.
def _source_for(conn_id: str) -> ConnectionSource:
    return functools.partial(aws_settings, conn_id)


def aws_settings(conn_id: str) -> dict[str, Any]:
    """From a new hook each time, so that rotated keys and renewed roles are picked up."""
    try:
        from airflow.providers.amazon.aws.hooks.s3 import S3Hook
        from botocore.exceptions import BotoCoreError
    except ImportError:
        raise InputError(f"the connection {conn_id!r} needs the Amazon provider: install prep-ops[amazon]") from None
    extra = _connection(conn_id).extra_dejson
    options = dict(extra.get("config_kwargs") or {})
    if is_anonymous := options.get("signature_version") == "unsigned":
        del options["signature_version"]
    hook = S3Hook(aws_conn_id=conn_id)
    try:
        config = hook.conn_config
        keys = None if is_anonymous else hook.get_session().get_credentials()
    except (TypeError, BotoCoreError) as error:
        raise InputError(f"the connection {conn_id!r}: {error}") from None
    if not (keys or is_anonymous):
        raise InputError(f"the connection {conn_id!r} has no keys, and this machine has none either")
    frozen = keys and keys.get_frozen_credentials()
    return {
        **{name: frozen and getattr(frozen, name) for name in ("access_key", "secret_key", "token")},
        "is_anonymous": is_anonymous,
        "requester_pays": bool(hook.service_config.get("requester_pays")),
        "endpoint_url": config.get_service_endpoint_url("s3"),
        "region_name": config.region_name,
        "verify": config.verify,
        "config": options,
    }
