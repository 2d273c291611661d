from tests.support.serving import server  # noqa: F401
