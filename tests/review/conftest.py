from tests.support.listing import listed  # noqa: F401
