"""Azurite on loopback, and a stand-in for Google Cloud Storage."""

import base64
import hmac
import os
import subprocess
import uuid
from contextlib import contextmanager
from email.utils import formatdate
from urllib.parse import unquote

import requests

from demo.local_airflow import free_port, kill_tree, wait_for
from tests.support.s3 import S3Proxy, answers

KEY = base64.b64encode(b"a key for tests").decode()


@contextmanager
def azurite():
    """Gives its account's address."""
    port, quiet = free_port(), ("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent")
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), *quiet]
    process = subprocess.Popen(
        command, env=os.environ | {"AZURITE_ACCOUNTS": f"testing:{KEY}"}, stdout=subprocess.DEVNULL
    )
    try:
        wait_for("Azurite", lambda: answers(f"http://127.0.0.1:{port}"), 60, 0.1)
        yield f"http://127.0.0.1:{port}/testing"
    finally:
        kill_tree(process)


def connection_string(address, key=KEY):
    return f"DefaultEndpointsProtocol=http;AccountName=testing;AccountKey={key};BlobEndpoint={address};"


def new_container(address, monkeypatch):
    name, headers = f"c{uuid.uuid4().hex[:12]}", {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    signed = "PUT" + "\n" * 12 + "".join(f"{key}:{value}\n" for key, value in headers.items())
    signed += f"/testing/testing/{name}\nrestype:container"
    signature = base64.b64encode(hmac.digest(base64.b64decode(KEY), signed.encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey testing:{signature}"
    requests.put(f"{address}/{name}?restype=container", headers=headers, timeout=30).raise_for_status()
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection_string(address))
    return f"az://{name}"


class AsGoogle(S3Proxy):
    """Google's XML API is S3's with other headers. A generation here is made from the ETag, and is not the ETag.

    gcp-storage-emulator would not do: it ignores the conditions on a write, which a store relies on.
    """

    def __init__(self, moto_url):
        super().__init__(moto_url)
        self.meddle, self.obeys_conditions = self._translate, True

    def _translate(self, request):
        headers, request.path = request.headers, request.path.replace("%2F", "/")
        for name, value in [each for each in headers.items() if each[0].lower().startswith("x-goog-")]:
            del headers[name]
            if name.lower() != "x-goog-if-generation-match":
                headers[name.lower().replace("x-goog-", "x-amz-")] = unquote(value)
            elif self.obeys_conditions and value == "0":
                headers["If-None-Match"] = "*"
            elif self.obeys_conditions:
                headers["If-Match"] = f'"{int(value):032x}"' if value.isdecimal() else '"none"'
        del headers["Authorization"]
        headers["Authorization"] = "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/s3/aws4_request"
        status, body, replied = request.forward()
        replied = {name.replace("x-amz-meta", "x-goog-meta"): value for name, value in replied.items()}
        if etag := replied.get("ETag", "").strip('"').partition("-")[0]:
            replied["x-goog-generation"] = str(int(etag, 16))
        request.pass_back(status, body, replied)
        return True
