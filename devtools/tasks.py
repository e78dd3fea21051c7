"""The developer's tasks: demo, test, docs, engine, cluster, lint, bench."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

from pibox.command.task import command, one_of, passed_on
from pibox.system.console import Result

ROOT = Path(__file__).resolve().parents[1]
TIERS = {None: ["-m", "not matrix"], "matrix": ["-m", "matrix"], "ci": ["-m", "not release"], "all": []}


def _tool(name: str, *arguments: str) -> int:
    with subprocess.Popen([Path(sys.executable).with_name(name), *arguments], cwd=ROOT) as tool:
        try:
            return tool.wait()
        except KeyboardInterrupt:  # let it clean up while its engine still runs
            tool.terminate()
            tool.wait()
            raise


@command(has_json=False, native="Use no container, even if there is an engine.", pi="Open that pi afterwards.")
def demo(native: bool = False, pi: bool = False) -> Result:
    """Set up and verify examples/starter, and show one real tool call.

    It needs no API key. Without Docker, it installs pi into the folder .demo.
    """
    from devtools.demo import demo

    return demo(native=native, open_pi=pi)


@command(
    has_json=False,
    trailing="[-- PYTEST_ARGUMENT...]",
    unit="Run only the tests that need no engine.",
    matrix="Run only the tests that a plain run leaves out.",
    ci="Run all but the longest tests of other engines, bases and toolchains.",
    all_="Run every test, which takes over an hour on two cores. Do this before a release.",
)
def test(unit: bool = False, matrix: bool = False, ci: bool = False, all_: bool = False) -> Result:
    """Run the tests, after installing and starting what they need.

    With no flag, it runs the unit tests and each feature's main path on Docker.
    docs/background/testing.md has the tiers.
    """
    from devtools.machine import test_bench

    tier = one_of(unit=unit, matrix=matrix, ci=ci, all=all_)
    if tier == "unit":
        return Result(status=_tool("pytest", "tests/unit", "-n", "2", "--dist=worksteal", *TIERS[None], *passed_on()))
    # A test mostly waits for the engine, so there are more workers than a small machine has cores.
    workers = ["-n", "4", "--dist=loadfile", "--no-loadscope-reorder", "--durations=10"]
    with test_bench():
        chosen = [*(TIERS[tier] if tier else ()), *passed_on()] if passed_on() else [*workers, *TIERS[tier]]
        return Result(status=_tool("pytest", *chosen))


@command(has_json=False, picture="Also draw docs/verify.svg from a real run of examples/starter.")
def docs(picture: bool = False) -> Result:
    """Generate the manual's pages of commands and config keys from the source."""
    from devtools.machine import test_bench
    from devtools.picture import draw
    from devtools.reference import pages

    for name, text in pages().items():
        (ROOT / "docs/reference" / name).write_text(text, "utf-8")
    if picture:
        with test_bench():
            (ROOT / "docs/verify.svg").write_text(draw(), "utf-8")
    return Result()


@command(has_json=False)
def engine() -> Result:
    """Run the tests' Docker 28 until Ctrl-C, and print the variables that point another shell at it."""
    from devtools.machine import test_bench

    with test_bench() as variables:
        return _offer(variables)


@command(has_json=False)
def cluster() -> Result:
    """Run the tests' Kubernetes cluster until Ctrl-C, and print how to use it from another shell."""
    from devtools.cluster import CONTEXT, private_cluster

    with private_cluster() as running:
        table = {"context": CONTEXT, "namespace": running.new_namespace(), "image": f"{running.registry}/box"}
        print("[clusters.test]", *(f'{key} = "{value}"' for key, value in table.items()), sep="\n")
        return _offer(running.environment)


def _offer(variables: dict[str, str]) -> Result:
    print("export", *(shlex.quote(f"{name}={value}") for name, value in variables.items()), flush=True)
    signal.pause()
    return Result()


@command(has_json=False)
def lint() -> Result:
    """Run ruff, strict mypy, the check of the import layers, and actionlint."""
    from devtools.programs import from_conda

    tools = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
    workflows = subprocess.run([from_conda("actionlint"), *ROOT.glob(".github/workflows/*.yml")]).returncode
    return Result(status=max(workflows, *(_tool(*tool) for tool in tools)))


@command(
    has_json=False,
    only="GROUP: Run only this group of measurements. Can be repeated.",
    runs="N: Runs of each measurement.",
)
def bench(only: list[str] | None = None, runs: int = 9) -> Result:
    """Run the benchmark, and fail if a figure misses its target."""
    from benchmarks.run import benchmark
    from devtools.machine import test_bench

    with test_bench():
        return benchmark(only or [], runs)
