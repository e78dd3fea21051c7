"""`pibox cost`, which starts pi three times and runs a turn."""

from collections.abc import Iterator

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians


def measure(bench: Bench) -> Iterator[Row]:
    times = medians({"warm": bench.stock_warm_pi, "cost": [PIBOX, "cost"]}, bench.runs)
    yield Row("cost", times["cost"], 6, "a stock warm pi", times["warm"])
