"""The clouds that a location can be in, by the scheme of its address."""

from collections.abc import Callable
from typing import Any, NamedTuple

# Gives what a cloud's client needs in order to connect. It is asked again every few minutes.
ConnectionSource = Callable[[], dict[str, Any]]


class Cloud(NamedTuple):
    store: str  # Its class, as `module:name`.
    export_bucket: str  # The class for a place that only takes files.
    conn_key: str  # What Airflow's own operators call its connection, and so what specs and our operators do.

    @property
    def conn_variable(self) -> str:
        return f"PREP_OPS_{self.conn_key.upper()}"


_BY_OBSTORE = "prep_ops.store.gcs_and_azure:CloudStore", "prep_ops.store.gcs_and_azure:ExportBucket"
CLOUDS = {
    "s3": Cloud("prep_ops.store.s3:S3Store", "prep_ops.store.s3:ExportBucket", "aws_conn_id"),
    "gs": Cloud(*_BY_OBSTORE, "gcp_conn_id"),
    "az": Cloud(*_BY_OBSTORE, "wasb_conn_id"),
}
SCHEMES = ", ".join(f"{scheme}://" for scheme in CLOUDS)  # For messages.
ANY_SCHEME = "|".join(["https?", *CLOUDS])  # For patterns.


def cloud_of(location: str) -> str | None:
    """Its scheme, if it is in one."""
    scheme, is_an_address, _ = location.partition("://")
    return scheme if is_an_address and scheme in CLOUDS else None


def bucket_and_key(location: str) -> tuple[str, str]:
    """The bucket keeps its scheme."""
    scheme, _, rest = location.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key


def connection_ids(*holders: Any) -> dict[str, str]:
    """By scheme: the first that an attribute of the holders names."""
    found = (
        (scheme, getattr(each, cloud.conn_key, None)) for each in holders[::-1] for scheme, cloud in CLOUDS.items()
    )
    return {scheme: conn_id for scheme, conn_id in found if conn_id}


usual_connections: dict[str, ConnectionSource] = {}  # By scheme. In a task, they take the place of the machine's keys.
