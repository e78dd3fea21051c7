import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_sessionfinish(session):
    """Removes the images that the run built. Their layers stay in the builder's cache."""
    if hasattr(session.config, "workerinput"):
        return
    from tests.support.project import docker

    folder = session.config._tmp_path_factory.getbasetemp()
    for listed in [*folder.glob("built-images"), *folder.glob("*/built-images")]:
        for tag in listed.read_text().split():
            docker("rmi", tag, status=None)
