"""The developer's tasks: demo, test, engine, lint, bench."""

import shlex
import signal
import subprocess
import sys
from pathlib import Path

from invoke.context import Context

from pibox.cli.render.console import Result
from pibox.cli.tasks.running import command, passed_on, run

ROOT = Path(__file__).resolve().parents[1]


def _tool(name: str, *arguments: str) -> int:
    with subprocess.Popen([Path(sys.executable).with_name(name), *arguments], cwd=ROOT) as tool:
        try:
            return tool.wait()
        except KeyboardInterrupt:  # let it clean up while its engine still runs
            tool.terminate()
            tool.wait()
            raise


@command(native="Use no container, even where there is an engine.", pi="Then open that pi.")
def demo(c: Context, native: bool = False, pi: bool = False) -> None:
    """Set up examples/starter, verify it, and show one real tool call. It needs no engine and no key."""

    def work() -> Result:
        from devtools.demo import demo

        return demo(native=native, open_pi=pi)

    run(work)


@command(unit="Only the tests that need no engine. They take seconds.")
def test(c: Context, unit: bool = False) -> None:
    """Run the tests, installing and starting what they need. pytest's arguments follow `--`."""

    def work() -> Result:
        from devtools.machine import test_bench

        if unit:
            return Result(status=_tool("pytest", "tests/unit", "-n", "2", *passed_on()))
        with test_bench():
            return Result(status=_tool("pytest", *(passed_on() or ["-n", "2", "--dist=loadfile", "--durations=10"])))

    run(work)


@command()
def engine(c: Context) -> None:
    """Run the tests' Docker 28 until Ctrl-C, and print the variables that point another shell at it."""

    def work() -> Result:
        from devtools.machine import test_bench

        with test_bench() as variables:
            print("export", *(shlex.quote(f"{name}={value}") for name, value in variables.items()), flush=True)
            signal.pause()
        return Result()

    run(work)


@command()
def lint(c: Context) -> None:
    """ruff on everything, strict mypy on the source, the import rule, and actionlint."""
    tools = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])

    def work() -> Result:
        from devtools.programs import from_conda

        workflows = subprocess.run([from_conda("actionlint"), *ROOT.glob(".github/workflows/*.yml")]).returncode
        return Result(status=max(workflows, *(_tool(*tool) for tool in tools)))

    run(work)


@command(
    only="GROUP: Run only this group of measurements. Can be repeated.",
    runs="N: Runs of each measurement.",
    chart="FILE: Also draw them in this SVG file.",
)
def bench(c: Context, only: list[str] | None = None, runs: int = 9, chart: str | None = None) -> None:
    """Measure pibox beside its floors and peers, and hold each ratio against its target."""

    def work() -> Result:
        from benchmarks.run import benchmark
        from devtools.machine import test_bench

        with test_bench():
            return benchmark(only or [], runs, chart)

    run(work)
