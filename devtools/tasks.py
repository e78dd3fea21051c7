"""The developer's tasks: demo, test, engine, lint, bench."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

from pibox.cli.render.console import Result
from pibox.cli.tasks.running import command, passed_on

ROOT = Path(__file__).resolve().parents[1]


def _tool(name: str, *arguments: str) -> int:
    with subprocess.Popen([Path(sys.executable).with_name(name), *arguments], cwd=ROOT) as tool:
        try:
            return tool.wait()
        except KeyboardInterrupt:  # let it clean up while its engine still runs
            tool.terminate()
            tool.wait()
            raise


@command(has_json=False, native="Use no container, even where there is an engine.", pi="Then open that pi.")
def demo(native: bool = False, pi: bool = False) -> Result:
    """Set up examples/starter, verify it, and show one real tool call. It needs no engine and no key."""
    from devtools.demo import demo

    return demo(native=native, open_pi=pi)


@command(has_json=False, unit="Only the tests that need no engine. They take seconds.")
def test(unit: bool = False) -> Result:
    """Run the tests, installing and starting what they need. pytest's arguments follow `--`."""
    from devtools.machine import test_bench

    if unit:
        return Result(status=_tool("pytest", "tests/unit", "-n", "2", *passed_on()))
    with test_bench():
        return Result(status=_tool("pytest", *(passed_on() or ["-n", "2", "--dist=loadfile", "--durations=10"])))


@command(has_json=False)
def engine() -> Result:
    """Run the tests' Docker 28 until Ctrl-C, and print the variables that point another shell at it."""
    from devtools.machine import test_bench

    with test_bench() as variables:
        print("export", *(shlex.quote(f"{name}={value}") for name, value in variables.items()), flush=True)
        signal.pause()
    return Result()


@command(has_json=False)
def lint() -> Result:
    """ruff on everything, strict mypy on the source, the import rule, and actionlint."""
    tools = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])

    from devtools.programs import from_conda

    workflows = subprocess.run([from_conda("actionlint"), *ROOT.glob(".github/workflows/*.yml")]).returncode
    return Result(status=max(workflows, *(_tool(*tool) for tool in tools)))


@command(
    has_json=False,
    only="GROUP: Run only this group of measurements. Can be repeated.",
    runs="N: Runs of each measurement.",
    chart="FILE: Also draw them in this SVG file.",
)
def bench(only: list[str] | None = None, runs: int = 9, chart: str | None = None) -> Result:
    """Measure pibox beside its floors and peers, and hold each ratio against its target."""
    from benchmarks.run import benchmark
    from devtools.machine import test_bench

    with test_bench():
        return benchmark(only or [], runs, chart)
