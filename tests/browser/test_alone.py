"""`prep-ops browse`."""

import httpx
import pytest

from tests.support.browsing import browsing_alone, shown, text_of
from tests.support.pictures import jpeg


@pytest.mark.scenario
def test_it_serves_the_pages_without_airflow_and_only_to_one_who_has_the_token(project):
    project.write("pictures/a.jpg", jpeg(1))
    project.configure(source={"kind": "folder", "path": "pictures"}).build()
    gallery = f"/corpora/cats/builds/{project.release().id}/gallery"

    with browsing_alone(project) as address:
        client = httpx.Client(base_url=f"http://{address.netloc}", follow_redirects=True, timeout=30)
        client.headers["Accept"] = "text/html"
        refused = [client.get(path) for path in ("/", gallery, "/enter", "/enter?token=%C3%A9")]
        assert (address.hostname, {each.status_code for each in refused}) == ("127.0.0.1", {403})
        assert all("prep-ops browse" in each.text and "a.jpg" not in each.text for each in refused)

        entered = client.get(address.geturl())

        assert "cats" in text_of(entered) and "token" not in str(entered.url) and "Airflow" not in text_of(entered)
        page = client.get(gallery)
        assert shown(page) == [0]
        picture = page.text.partition("<img")[2].partition('src="')[2].partition('"')[0]
        assert client.get(picture).headers["Content-Type"].startswith("image/")
        assert httpx.get(f"http://{address.netloc}{picture}").status_code == 403
        assert "--port" in project.run("browse", "--port", address.port, status=2).stderr
