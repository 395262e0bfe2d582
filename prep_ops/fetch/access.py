"""How this process gets into the hosts and buckets that its spec names: their headers, keys and endpoints."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from prep_ops.clouds import ConnectionSource, connection_ids
from prep_ops.errors import InputError
from prep_ops.spec.access import Bucket, Header, bucket_address


class Connections(Protocol):
    """Airflow's connections, by id."""

    def password(self, conn_id: str) -> str | None: ...

    def cloud(self, scheme: str, conn_id: str | None = None) -> dict[str, Any]: ...


class Access(NamedTuple):
    store: str = ""  # Its files are always read with the store's own connection.
    buckets: Mapping[str, Bucket] = {}
    headers: Mapping[str, Mapping[str, Header]] = {}
    corpus: str = ""  # Its own exports are passed over in a source's folders.


_access = Access()
_connections: Connections | None = None


def use_airflow_connections(connections: Connections) -> None:
    global _connections
    _connections = connections


@contextmanager
def using(access: Access) -> Iterator[None]:
    """For all threads: a process works on one corpus at a time."""
    global _access
    before, _access = _access, access
    try:
        yield
    finally:
        _access = before


def current_corpus() -> str:
    return _access.corpus


def for_host(named: Mapping[str, Any], host: str | None, port: int | None) -> str | None:
    """Which of a spec's host names means this address. A name without a port means every port."""
    host = f"[{host}]" if ":" in (host or "") else host
    return next((name for name in (f"{host}:{port}", host) if name in named), None)


def headers_for(host: str | None, port: int | None) -> dict[str, str]:
    name = for_host(_access.headers, host, port)
    return _headers_of(name) if name else {}


def all_headers() -> dict[str, dict[str, str]]:
    return {host: _headers_of(host) for host in _access.headers}


def _headers_of(host: str) -> dict[str, str]:
    return {name: _value(f"download.headers.{host}.{name}", header) for name, header in _access.headers[host].items()}


def _value(key: str, header: Header) -> str:
    if header.connection and _connections:
        value = _connections.password(header.connection)
        origin = f"the password of the connection {header.connection!r}"
    elif header.env:
        value, origin = os.environ.get(header.env), f"${header.env}"
    else:
        raise InputError(f"{key}: only an Airflow task can read the connection {header.connection!r}; give `env` too")
    if not (value := (value or "").strip()):
        raise InputError(f"{key}: {origin} is not set")
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{key}: {origin} holds a line break, or another character that a header cannot")
    return header.prefix + value


def _lies_under(location: str, prefix: str) -> bool:
    return f"{location}/".startswith(f"{prefix}/")


def row_prefixes() -> list[str]:
    return sorted(bucket_address(name) for name, bucket in _access.buckets.items() if bucket.allow_rows)


def may_be_a_row(location: str) -> bool:
    """A list is a stranger's text, and must not reach whatever else our keys can read."""
    return ".." not in location.split("/") and any(_lies_under(location, prefix) for prefix in row_prefixes())


def connection_for(location: str) -> ConnectionSource | None:
    """The connection of the longest prefix that the spec names. None means the store's connection."""
    named: dict[str, Bucket | None] = {bucket_address(name): bucket for name, bucket in _access.buckets.items()}
    named[_access.store] = None
    prefix = max((each for each in named if each and _lies_under(location, each)), key=len, default=_access.store)
    return _connection_of(prefix, bucket) if (bucket := named[prefix]) else None


@functools.cache  # Clients are kept by their connection.
def _connection_of(prefix: str, bucket: Bucket) -> Callable[[], dict[str, Any]]:
    scheme = prefix.partition("://")[0]
    conn_id, own = (
        connection_ids(bucket).get(scheme),
        {"endpoint_url": bucket.endpoint_url, "is_anonymous": bucket.anonymous},
    )
    own |= {"region_name": bucket.region, "requester_pays": bucket.requester_pays} if scheme == "s3" else {}

    def settings() -> dict[str, Any]:
        if conn_id and _connections:
            base = _connections.cloud(scheme, conn_id)
        elif bucket.profile:
            base = {"profile": bucket.profile}
        elif conn_id and scheme == "s3":
            raise InputError(
                f"{prefix}: only an Airflow task can read the connection {conn_id!r}; give the bucket a `profile` too"
            )
        else:
            base = _connections.cloud(scheme) if _connections and not bucket.anonymous else {}
        return base | {name: value for name, value in own.items() if value}

    return settings
