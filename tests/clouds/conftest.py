import pytest

from tests.support.clouds import AsGoogle, azurite, new_container


@pytest.fixture(scope="session")
def azurite_address():
    with azurite() as address:
        yield address


@pytest.fixture
def google(bucket, moto_url, monkeypatch):
    with AsGoogle(moto_url) as server:
        monkeypatch.setenv("GOOGLE_BASE_URL", server.url)
        server.bucket = bucket.replace("s3://", "gs://")
        yield server


@pytest.fixture(params=[pytest.param("gs", marks=pytest.mark.slow), pytest.param("az", marks=pytest.mark.azure)])
def cloud(request, monkeypatch):
    """An empty bucket."""
    if request.param == "gs":
        return request.getfixturevalue("google").bucket
    return new_container(request.getfixturevalue("azurite_address"), monkeypatch)
