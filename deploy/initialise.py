"""The compose stack's first service: Airflow's tables, its login and the store's bucket. Safe to run again."""

import json
import os
import subprocess
from pathlib import Path

import boto3


def write_login() -> None:
    path = Path(os.environ["AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"])
    path.touch(0o600)
    path.write_text(json.dumps({"admin": os.environ["ADMIN_PASSWORD"]}))


def create_bucket() -> None:
    connection = json.loads(os.environ["AIRFLOW_CONN_CORPORA"])
    client = boto3.client(
        "s3", aws_access_key_id=connection["login"], aws_secret_access_key=connection["password"], **connection["extra"]
    )
    bucket = os.environ["PREP_OPS_STORE"].split("/")[2]
    if bucket not in [each["Name"] for each in client.list_buckets()["Buckets"]]:
        client.create_bucket(Bucket=bucket)


if __name__ == "__main__":
    subprocess.run(["airflow", "db", "migrate"], check=True)
    write_login()
    create_bucket()
