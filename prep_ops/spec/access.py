"""The sections that say how to get into a host or a bucket. They name where secrets are, and hold none."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from prep_ops.clouds import cloud_of
from prep_ops.spec.base import Section


def _host_name(name: str) -> str:
    if not re.fullmatch(r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:]+\])(:\d{1,5})?", name):
        raise ValueError("give a host's name, such as images.example.com or images.example.com:8443")
    return name.lower()


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("a header's name has only letters, digits, dashes and underscores")
    return name


def _bucket_name(name: str) -> str:
    name = name.removeprefix("s3://").rstrip("/")
    if not re.fullmatch(r"[A-Za-z0-9_.-]+(/[^/].*)?", name.partition("://")[2] if cloud_of(name) else name):
        raise ValueError("give a bucket's name, or bucket/prefix; with gs:// or az:// before it, unless it is on S3")
    return name


def bucket_address(name: str) -> str:
    return name if cloud_of(name) else f"s3://{name}"


HostName = Annotated[str, AfterValidator(_host_name)]
HeaderName = Annotated[str, AfterValidator(_header_name)]
BucketName = Annotated[str, AfterValidator(_bucket_name)]


class Header(Section):
    env: Annotated[str, Field(min_length=1)] | None = None
    """The environment variable that holds the value."""
    connection: str | None = None
    """The Airflow connection whose password is the value. Outside Airflow, `env` is used."""
    prefix: Annotated[str, Field(pattern=r"^[ -~]*$")] = ""
    """Text to put before the value, such as `"Bearer "`."""

    @model_validator(mode="before")
    @classmethod
    def _names_its_secret(cls, data: Any) -> Any:
        if not isinstance(data, dict) or not (data.get("env") or data.get("connection")):
            raise ValueError("a value here would be stored with the corpus; give {env: NAME} or {connection: ID}")
        return data


class Bucket(Section):
    anonymous: bool = False
    """Send no keys, as for a public bucket."""
    requester_pays: bool = False
    """Accept the charges of a requester-pays bucket."""
    aws_conn_id: str | None = None
    """An Airflow connection, in place of the store's."""
    gcp_conn_id: str | None = None
    """The same for a `gs://` bucket."""
    wasb_conn_id: str | None = None
    """The same for an `az://` container."""
    profile: str | None = None
    """An AWS profile, in place of the store's keys. Under Airflow, `aws_conn_id` comes first."""
    endpoint_url: Annotated[str, Field(pattern=r"^https?://[^@\s]+$")] | None = None
    """The server, where it is not the one that the keys come with."""
    region: str | None = None
    """The bucket's region."""
    allow_rows: bool = False
    """Let a list's rows be addresses here, such as `s3://bucket/1.jpg`."""

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.anonymous and self.requester_pays:
            raise ValueError("a requester-pays bucket must know who pays, so it cannot be `anonymous`")
        return self
