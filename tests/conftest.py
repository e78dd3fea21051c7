import gc
import os
import signal

import pytest
from hypothesis import settings

LONGEST = (
    *(
        "real_projects",
        "engines",
        "guides",
        "cluster_box",
        "cluster_runs",
        "whole_operations",
        "sources",
        "build",
        "container_host",
        "runs",
    ),
    *("base", "registries", "spending", "docker", "interruptions", "verify", "login", "native", "hosts"),
    *("seal", "turn", "old_volumes", "upgrade", "catalog", "gate", "in_out_and_back", "desktop", "many_boxes", "undo"),
    *("ssh", "ordinary_machine", "box", "services", "one_pi", "moving_in", "package_keys", "any_sequence"),
    *("first_prompt", "in_place", "channel", "proof"),
)

pytest.register_assert_rewrite("tests.support")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
gc.set_threshold(100_000)
# Or each of the thousands of pibox commands in a run would compile pibox anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# In the background or under nohup these are ignored, and every command that a test signals would inherit that.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Puts the engine tests into their tiers. The longest modules start first, so that none is left for the end."""
    for item in items:
        is_quick = item.get_closest_marker("journey") or item.path.name == "test_contract.py"
        if item.path.parent.name == "engine" and not is_quick:
            item.add_marker("matrix")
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
