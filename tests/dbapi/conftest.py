from tests.writing.conftest import make_database, publish, system  # noqa: F401

# SQLAlchemy's suite needs a pytest of its own, which test_suite.py starts.
collect_ignore = ["suite"]
