from tests.batch.conftest import command  # noqa: F401
