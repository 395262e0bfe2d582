"""The services of docker-compose.yaml as plain processes on loopback.

Commands, environments, health checks and their order come from `docker-compose config`. Only what an engine would
give is replaced: addresses, ports, and the folders that a container sees.
"""

import glob
import graphlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from demo.local_airflow import free_port, wait_for
from tests.support.deployment import Deployment
from tests.support.project import ROOT


def compose_config(env_file):
    command = [
        "docker-compose",
        "-f",
        ROOT / "docker-compose.yaml",
        "--env-file",
        env_file,
        "config",
        "--format",
        "json",
    ]
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.environ["PATH"]})


def make_secrets(path):
    subprocess.run([sys.executable, ROOT / "deploy/make_secrets.py", path], check=True, capture_output=True)
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


class ComposeStack(Deployment):
    def __init__(self, folder, more_env, **settings):
        super().__init__(folder)
        (folder / ".env").write_text(f"{more_env}\n")
        self.secrets = make_secrets(folder / ".env")
        self.services = json.loads(compose_config(folder / ".env").stdout)["services"]
        self.password, self.store = self.secrets["ADMIN_PASSWORD"], "s3://corpora"
        self.ports = {"8080": self.url.rpartition(":")[2]} | {
            port: str(free_port()) for port in ("5432", "6379", "8333")
        }
        self.s3_url = f"http://127.0.0.1:{self.ports['8333']}"
        self.containers = {}
        self._settings = {"PREP_OPS_CORPORA": str(folder / "corpora"), **settings}
        postgres = sorted(glob.glob("/usr/lib/postgresql/*/bin"))[-1:]
        self.environment = {"PATH": os.pathsep.join([self.environment["PATH"], *postgres]), "HOME": str(folder)}
        # Outside pytest's folder, which the postgres user may not enter.
        self._database = Path(tempfile.mkdtemp(prefix="prep-ops-postgres-"))

    def __exit__(self, *failure):
        super().__exit__(*failure)
        shutil.rmtree(self._database)

    def up(self):
        order = graphlib.TopologicalSorter({name: each.get("depends_on", {}) for name, each in self.services.items()})
        order.prepare()
        while order.is_active():
            ready = order.get_ready()
            for container in [container for name in ready for container in self._start(name)]:
                self._await(container)
            order.done(*ready)

    def is_healthy(self, container):
        name, resolve, environment = self.containers[container]
        kind, *words = map(resolve, self.services[name]["healthcheck"]["test"])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        return (
            subprocess.run(command, env=self.environment | environment, capture_output=True, timeout=90).returncode == 0
        )

    def _await(self, container):
        if "healthcheck" in self.services[self.containers[container][0]]:
            wait_for(container, lambda: self.require_alive() or self.is_healthy(container), 240, 1)
        else:
            assert self.processes.pop(container).wait(240) == 0, (self.home / f"{container}.log").read_text()

    def _start(self, name):
        service = self.services[name]
        for number in range(service.get("deploy", {}).get("replicas", 1)):
            container = f"{name}-{number + 1}"
            resolve = self._resolver(service, container)
            environment = {key: resolve(value) for key, value in service["environment"].items()}
            environment |= {"HOSTNAME": container, **self._settings}
            command = [resolve(word) for word in [*(service.get("entrypoint") or ()), *service["command"]]]
            if name == "postgres":
                command = self._postgres(command, environment)
            if name == "seaweedfs":  # Ports that its container keeps to itself.
                command += [
                    f"-{part}.port{kind}={free_port()}"
                    for part in ("master", "volume", "filer")
                    for kind in ("", ".grpc")
                ]
                command += [f"-s3.port.grpc={free_port()}", "-volume.max=50"]
            self.containers[container] = name, resolve, environment
            self.spawn(container, command, environment)
            yield container

    def _resolver(self, service, container):
        folders = {"/opt/airflow": self.folder / container}
        for volume in service.get("volumes", ()):
            folders[volume["target"]] = self.folder / "volumes" / volume["source"]  # A bind's source is absolute.
        for path in folders.values():
            path.mkdir(parents=True, exist_ok=True)

        def resolve(text):
            text = re.sub(rf"(?<=[/@])({'|'.join(self.services)})(?=:\d)|0\.0\.0\.0", "127.0.0.1", text)
            text = re.sub(rf"\b({'|'.join(self.ports)})\b", lambda match: self.ports[match[0]], text)
            return re.sub("|".join(folders), lambda match: str(folders[match[0]]), text).replace("$$", "$")

        return resolve

    def _postgres(self, command, environment):
        """What the image's entry point does."""
        (self._database / "password").write_text(environment["POSTGRES_PASSWORD"])
        user = []
        if os.getuid() == 0:
            user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
            for path in (self._database, self._database / "password"):
                shutil.chown(path, "postgres", "postgres")
        data = ["-D", str(self._database / "data")]
        options = {"env": self.environment, "check": True, "capture_output": True, "cwd": self._database}
        login = ["-U", environment["POSTGRES_USER"], "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8"]
        subprocess.run([*user, "initdb", *data, *login], **options)
        creation = f"CREATE DATABASE {environment['POSTGRES_DB']}".encode()
        subprocess.run([*user, "postgres", "--single", *data, "postgres"], input=creation, **options)
        return [*user, *command, *data, "-k", str(self._database)]
