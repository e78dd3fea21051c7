import os
import signal

import pytest
from hypothesis import settings

LONGEST = (
    *("engines", "sources", "real_projects", "base", "interruptions", "build", "container_host", "hosts"),
    *(
        "whole_operations",
        "gate",
        "runs",
        "undo",
        "seal",
        "login",
        "spending",
        "native",
        "verify",
        "catalog",
        "old_volumes",
        "one_pi",
        "any_sequence",
    ),
)
# With these, the suite takes over an hour on two cores. CI runs them as a job of their own.
LONG = (
    *(f"engine/test_engines.py::test_the_main_job[{name}" for name in ("docker_20", "rootless_podman", "podman_5")),
    "engine/test_engines.py::test_the_unit_tests_pass_on_the_newest_python",
    "engine/test_real_projects.py",
    "engine/test_base.py",
    "engine/test_interruptions.py",
    "engine/test_sources.py::test_a_private_registry",
    "engine/test_turn.py::test_the_oldest_and_the_newest_supported_pi",
    "engine/test_build.py::test_many_packages",
    "engine/test_catalog.py",
    "engine/test_registries.py::test_uv_go_and_cargo",
)

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
# Or each of the thousands of pibox commands in a run would compile pibox anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# In the background or under nohup these are ignored, and every command that a test signals would inherit that.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Starts the longest modules first, so that no worker is left with one at the end."""
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(LONG):
            item.add_marker("long")
    order = {f"{tier}/test_{name}.py": place for place, name in enumerate(LONGEST) for tier in ("engine", "unit")}
    items.sort(key=lambda item: order.get(item.nodeid.partition("::")[0].removeprefix("tests/"), len(order)))


def pytest_sessionfinish(session):
    """Removes the images that the run built. Their layers stay in the builder's cache."""
    is_private = "/pibox-engine-" in os.environ.get("DOCKER_HOST", "")  # so it is deleted as a whole
    if is_private or hasattr(session.config, "workerinput"):
        return
    from tests.support.project import docker

    folder = session.config._tmp_path_factory.getbasetemp()
    for listed in [*folder.glob("built-images"), *folder.glob("*/built-images")]:
        for tag in listed.read_text().split():
            docker("rmi", tag, status=None)
