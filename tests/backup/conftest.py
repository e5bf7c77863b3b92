from tests.access.conftest import guarded  # noqa: F401
