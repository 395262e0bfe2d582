"""Airflow connections, as the plain settings that the core takes."""

import functools
import json
import os
from typing import Any

from airflow.sdk import BaseHook

from prep_ops.airflow.compat import AirflowNotFoundException
from prep_ops.clouds import CLOUDS, ConnectionSource, cloud_of
from prep_ops.errors import InputError

ConnectionIds = dict[str, str]  # By the scheme of their cloud.


def _connection(conn_id: str) -> Any:
    try:
        return BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        raise InputError(f"Airflow has no connection {conn_id!r}") from None


def password(conn_id: str | None) -> str | None:
    return _connection(conn_id).password if conn_id else None


def with_default_ids(conn_ids: ConnectionIds) -> ConnectionIds:
    """Fills in ids from the environment. A mistyped id is refused, or a hook would go on with the machine's keys."""
    found = {scheme: conn_ids.get(scheme) or os.environ.get(cloud.conn_variable) for scheme, cloud in CLOUDS.items()}
    return {scheme: conn_id for scheme, conn_id in found.items() if conn_id and _connection(conn_id)}


def connection_to(location: str, conn_ids: ConnectionIds) -> ConnectionSource | None:
    if (scheme := cloud_of(location)) and (conn_id := with_default_ids(conn_ids).get(scheme)):
        return _source_for(scheme, conn_id)
    return None


@functools.cache  # Clients are kept by their connection.
def _source_for(scheme: str, conn_id: str) -> ConnectionSource:
    return functools.partial(cloud_settings, scheme, conn_id)


def cloud_settings(scheme: str, conn_id: str) -> dict[str, Any]:
    found = {"s3": _aws_settings, "gs": _google_settings, "az": _azure_settings}[scheme](conn_id)
    return found if scheme == "s3" else {name: value for name, value in found.items() if value}


def _extra(conn_id: str) -> dict[str, Any]:
    """Older forms put `extra__<type>__` before each name."""
    return {name.rpartition("__")[2]: value for name, value in _connection(conn_id).extra_dejson.items() if value}


def _google_settings(conn_id: str) -> dict[str, Any]:
    """The Google provider's fields. It need not be installed, since it brings a hundred packages."""
    extra = _extra(conn_id)
    for name in extra.keys() & {"impersonation_chain", "key_secret_name", "credential_config_file", "idp_issuer_url"}:
        raise InputError(f"the connection {conn_id!r} has {name}, which prep-ops cannot use; give it a key, or nothing")
    key = extra.get("keyfile_dict")
    return {
        "service_account_key": json.dumps(key) if isinstance(key, dict) else key,
        "service_account": extra.get("key_path"),
        "is_anonymous": extra.get("is_anonymous"),
    }


def _azure_settings(conn_id: str) -> dict[str, Any]:
    """The fields of a `wasb` connection, in the order in which its hook tries them."""
    connection, extra = _connection(conn_id), _extra(conn_id)
    if "connection_string" in extra:
        return {"connection_string": extra["connection_string"]}
    address, _, token = extra.get("sas_token", "").rpartition("?")
    host = address or connection.host or connection.login or ""
    name, is_named = host.rpartition("://")[2].partition(".")[0], not ("tenant_id" in extra or address)
    account = {"account_name": (is_named and connection.login) or name}
    account["endpoint"] = host.rstrip("/") if "://" in host else f"https://{host}" * ("." in host)
    if "tenant_id" in extra:
        return account | {
            "tenant_id": extra["tenant_id"],
            "client_id": connection.login,
            "client_secret": connection.password,
        }
    if token and "shared_access_key" not in extra:
        return account | {"sas_key": token}
    key = extra.get("shared_access_key") or connection.password or extra.get("account_key")
    identity = {
        "client_id": extra.get("managed_identity_client_id"),
        "tenant_id": extra.get("workload_identity_tenant_id"),
    }
    return account | ({"account_key": key} if key else identity)


def _aws_settings(conn_id: str) -> dict[str, Any]:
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
