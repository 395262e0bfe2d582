import gc
import os
import shutil
import tempfile
from collections import defaultdict

import pytest

# Before any import that reads them: no test may reach a real host, or the developer's own Airflow, keys or caches.
_HOME = tempfile.mkdtemp(prefix="prep-ops-tests-")
OUTSIDE = dict(os.environ)  # Only for downloading models.
_PEERS = os.environ.get("PREP_OPS_PEERS", "")
for _name in list(os.environ):
    if _name.upper().startswith(("AWS_", "AZURE_", "GOOGLE_", "AIRFLOW", "PREP_OPS_", "HF_")) or _name.upper().endswith(
        "_PROXY"
    ):
        del os.environ[_name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AZURE_STORAGE_CONNECTION_STRING": "AccountName=testing;AccountKey=dGVzdGluZw==;BlobEndpoint=http://127.0.0.1:1/testing",
    "GOOGLE_BASE_URL": "http://127.0.0.1:1",
    "GOOGLE_BEARER_TOKEN": "testing",
    "HF_HOME": f"{_HOME}/hf",
    "HF_ENDPOINT": "http://127.0.0.1:1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "DO_NOT_TRACK": "1",
    "AIRFLOW_HOME": f"{_HOME}/airflow",
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
    "PREP_OPS_SCRATCH": f"{_HOME}/scratch",
    "PREP_OPS_CACHE": f"{_HOME}/cache",
    "PREP_OPS_PEERS": _PEERS,
}

from prep_ops.imaging import pool  # noqa: E402
from tests.support import shared  # noqa: E402
from tests.support.project import Project  # noqa: E402
from tests.support.s3 import moto_server, new_bucket  # noqa: E402
from tests.support.sampling import sampled  # noqa: E402
from tests.support.web import Site  # noqa: E402
from tests.support.workers import kept_worker  # noqa: E402

pool.Worker = kept_worker
os.fsync = lambda _descriptor: None  # No test cuts the power, and waiting for the disk is a fifth of a small build.


def pytest_collection_finish():
    """Where workers fill the machine, each keeps to one core: threads cost a small build more than they save."""
    cores = sorted(os.sched_getaffinity(0))
    if int(os.environ.get("PYTEST_XDIST_WORKER_COUNT") or 1) >= len(cores) > 1:
        os.sched_setaffinity(0, [cores[int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw")) % len(cores)]])
    gc.freeze()  # Or each collection walks all of torch and Airflow.


def pytest_addoption(parser):
    parser.addoption("--stride", type=int, default=1, help="of each test's cases, run every Nth")
    parser.addoption("--every", type=int, default=1, help="of each file's tests, run every Nth")


def _skipped_over(items, step, group_of, member_of):
    """In each group, the items of all members but every `step`th."""
    groups = defaultdict(dict)
    for item in items:
        groups[group_of(item)].setdefault(member_of(item))
    chosen = {member for members in groups.values() for member in sampled(members, step)}
    return [item for item in items if member_of(item) not in chosen]


def _test_of(item):
    return item.nodeid.partition("[")[0]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    seen = set()
    for item in (each for each in items if each.get_closest_marker("slow_cases")):
        if _test_of(item) in seen:
            item.add_marker("scenario")
        seen.add(_test_of(item))
    yield  # Here `-m` and `-k` choose among them.
    left_out = {
        *_skipped_over(items, config.getoption("stride"), _test_of, lambda item: item),
        *_skipped_over(items, config.getoption("every"), lambda item: item.path, _test_of),
    }
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_unconfigure():
    shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture
def site(request):
    if shared.NAMES.isdisjoint(request.fixturenames):
        with Site() as site:
            yield site
    else:
        (site := shared.lasting_site()).reset()
        yield site


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("PREP_OPS_SCRATCH", str(tmp_path / "scratch"))
    monkeypatch.setenv("PREP_OPS_CACHE", str(tmp_path / "cache"))
    return Project(tmp_path)


@pytest.fixture(scope="session")
def moto_url():
    with moto_server() as url:
        yield url


@pytest.fixture
def bucket(moto_url, monkeypatch):
    return new_bucket(moto_url, monkeypatch)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def any_store(request, project):
    """The project, once with each kind of store."""
    if request.param == "s3":
        project.store = f"{request.getfixturevalue('bucket')}/corpora"
    return project
