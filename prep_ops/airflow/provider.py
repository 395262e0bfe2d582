"""What Airflow reads when it finds this package among its providers."""

from typing import Any

from prep_ops import __version__


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "prep-ops",
        "name": "prep-ops",
        "description": "Builds and refreshes image and image-text training corpora.",
        "versions": [__version__],
        "extra-links": ["prep_ops.airflow.links.BrowserLink"],
    }
