import os
import signal

import pytest
from hypothesis import settings

LONGEST = (
    *("engines", "sources", "real_projects", "base", "interruptions", "build", "container_host", "hosts"),
    *(
        "cluster_runs",
        "whole_operations",
        "gate",
        "runs",
        "cluster_box",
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
    *(f"engine/test_{name}.py" for name in ("engines", "desktop", "hosts", "container_host", "installed", "base")),
    *(f"engine/test_{name}.py" for name in ("real_projects", "ordinary_machine", "own_setup", "scarcity", "ssh_edges")),
    *(f"engine/test_{name}.py" for name in ("catalog", "sources", "vendoring", "package_keys", "interruptions")),
    *(f"engine/test_cluster_box.py::test_{name}" for name in ("daily", "services", "a_home_moves", "each_failure")),
    *(f"engine/test_cluster_runs.py::test_{name}" for name in ("one_run", "what_cannot_start")),
    "engine/test_build.py::test_many_packages",
    "engine/test_build.py::test_an_extension_that_needs_a_newer_pi",
    "engine/test_build.py::test_packages_that_pi_takes_nothing_or_too_little_from",
    "engine/test_login.py::test_a_login_outside_gives_the_same_requests",
    "engine/test_login.py::test_five_boxes",
    "engine/test_many_boxes.py::test_twenty_boxes",
    "engine/test_native.py::test_the_demo_with_no_engine",
    "engine/test_registries.py::test_uv_go_and_cargo",
    "engine/test_turn.py::test_the_oldest_and_the_newest_supported_pi",
    "engine/test_upgrade.py::test_a_new_fault_in_a_turn",
    "unit/test_whole_operations.py::test_after_ctrl_c_at_any_step",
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
