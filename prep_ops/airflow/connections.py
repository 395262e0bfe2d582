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


def hub_token(conn_id: str | None) -> str | None:
    return _connection(conn_id).password if conn_id else None


def aws_connection(conn_id: str | None) -> ConnectionSource | None:
    conn_id = conn_id or os.environ.get("PREP_OPS_AWS_CONN_ID")
    if not conn_id:
        return None
    # S3Hook would only warn of a mistyped id, and go on with the machine's own keys and endpoint.
    _connection(conn_id)
    return _source_for(conn_id)


@functools.cache
def _source_for(conn_id: str) -> ConnectionSource:
    def current_settings() -> dict[str, Any]:
        """A new hook each time, so that rotated keys and renewed roles are picked up."""
        try:
            from airflow.providers.amazon.aws.hooks.s3 import S3Hook
        except ImportError:
            raise InputError(
                f"the connection {conn_id!r} needs the Amazon provider: install prep-ops[amazon]"
            ) from None
        hook = S3Hook(aws_conn_id=conn_id)
        keys, config = hook.get_credentials(), hook.conn_config
        return {
            "access_key": keys.access_key,
            "secret_key": keys.secret_key,
            "token": keys.token,
            "endpoint_url": config.get_service_endpoint_url("s3"),
            "region_name": config.region_name,
            "verify": config.verify,
            "addressing_style": (getattr(config.botocore_config, "s3", None) or {}).get("addressing_style"),
        }

    return current_settings
