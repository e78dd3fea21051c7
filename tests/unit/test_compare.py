"""What `compare` concludes from its pairs, and what it refuses before it builds anything."""

import random

import pytest

from pibox.features.compare.change import parse_value
from pibox.features.compare.statistics import MEASURES, finding

SHAPES = [(1, 6), (1, 20), (2, 3), (3, 3), (5, 4), (10, 1), (10, 3), (20, 2)]  # tasks, and pairs of each


def simulated(rng, tasks, pairs, *, dearer=0.0, points=0.0):
    """Costs are skewed and tasks differ tenfold. With several tasks, the change helps some and harms others."""

    def task():
        size, chance, own = rng.lognormvariate(0, 0.7), rng.uniform(0.2, 0.6), rng.gauss(0, 0.1) * (tasks > 1)

        def run(factor, more):
            cost = size * factor * rng.lognormvariate(0, 0.3)
            others = {name: cost * rng.lognormvariate(0, 0.3) for name in MEASURES[2:]}
            return {"passed": rng.random() < chance + more, "cost": cost, **others}

        return [(run(1, 0), run(1 + own + dearer, own + points)) for _ in range(pairs)]

    made = [task() for _ in range(tasks)]
    return {
        name: finding([[(old[name], new[name]) for old, new in each] for each in made], is_a_rate=name == "passed")
        for name in MEASURES
    }


def test_few_comparisons_without_an_effect_give_any_verdict():
    rng = random.Random(1)
    found = [simulated(rng, *SHAPES[number % len(SHAPES)]) for number in range(1000)]
    assert sum(any(each.verdict != "unclear" for each in one.values()) for one in found) <= 60


@pytest.mark.parametrize(
    ("name", "effect", "truth"), [("cost", {"dearer": 0.5}, 0.668), ("passed", {"points": 0.3}, 0.3)]
)
def test_an_effect_is_found_and_the_interval_holds_it(name, effect, truth):
    """A task's mean cost is exp((0.7^2 + 0.3^2) / 2), which is 1.336."""
    rng = random.Random(2)
    found = [simulated(rng, 40, 3, **effect)[name] for _ in range(100)]
    assert sum(each.verdict == "higher" for each in found) >= 90
    assert sum(each.low <= truth <= each.high for each in found) >= 92


def test_repeats_of_two_tasks_do_not_pass_for_many_tasks():
    rng = random.Random(3)
    tasks = [[(1.0, 1 + more + rng.gauss(0, 0.01)) for _ in range(50)] for more in (0.1, 0.3)]
    assert finding(tasks, is_a_rate=False).verdict == "unclear"
    assert finding(tasks[:1], is_a_rate=False).verdict == "higher"


def test_the_further_pairs_that_it_asks_for_usually_settle_it():
    rng = random.Random(4)

    def pairs(count, dearer):
        return [[(rng.gauss(1, 0.25), rng.gauss(1 + dearer, 0.25)) for _ in range(count)]]

    first = [finding(pairs(10, 0), is_a_rate=False) for _ in range(100)]
    later = [finding(pairs(10 + each.more_pairs, 0.2), is_a_rate=False) for each in first if each.more_pairs]
    assert sum(each.verdict == "higher" for each in later) / len(later) > 0.6


def test_five_pairs_give_no_interval():
    assert finding([[(1, 2)] * 5], is_a_rate=False)[2:5] == (None, None, "unclear")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("settings.a.b=low", [(("settings", "a", "b"), "low")]),
        ("settings.a=3", [(("settings", "a"), 3)]),
        ('box.env.A=say "a=b" $HOME', [(("box", "env", "A"), 'say "a=b" $HOME')]),
    ],
)
def test_a_value_is_toml_or_text(text, found):
    assert parse_value(text) == found


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--tasks tasks --yes", "needs a change"),
        ("--upgrade --yes", "needs its tasks"),
        ("--tasks tasks --set box.docker=true --yes", "only keys in"),
        ("--tasks tasks --set settings --yes", "is not KEY=VALUE"),
        ("--tasks tasks --upgrade --jobs 1 --yes", "2 or more"),
        ("--tasks tasks --upgrade", "Add --yes"),
        ("--runs missing --upgrade --yes", "missing"),
    ],
)
def test_bad_input_is_refused(fake, flags, said):
    (fake.root / "tasks").write_text("one\n")
    assert said in fake.pibox("compare", *flags.split(), status=2).stderr
