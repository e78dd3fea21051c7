"""Which pins `upgrade --keep-going` takes, for made-up sets of faults."""

from hypothesis import given
from hypothesis import strategies as st

from pibox.features.packages.trials import BUILD_LIMIT, NOT_TRIED, Failure, Search

NAMES = ["a", "b", "c", "d", "pi"]


def search(fault, names=NAMES):
    """`fault` gets the moved pins, and returns the packages that fail, or True if the failure names none."""
    tried = []

    def attempt(moved):
        tried.append(moved)
        blamed = fault(moved)
        named = [] if blamed is True else blamed
        return Failure("it failed", {name: f"{name} threw" for name in named}) if blamed else None

    return Search(names, attempt).run(), tried


def test_one_build_is_enough_if_all_is_well():
    found, tried = search(lambda moved: [])
    assert (found.accepted, found.failed, len(tried)) == (set(NAMES), {}, 1)


def test_packages_that_are_named_take_one_more_build():
    found, tried = search(lambda moved: moved & {"a", "c"})
    assert (found.failed, found.accepted, len(tried)) == ({"a": "a threw", "c": "c threw"}, {"b", "d", "pi"}, 2)


def test_pi_is_held_back_for_a_package_that_has_no_new_version():
    found, tried = search(lambda moved: ["old", "pi"] if "pi" in moved else [])
    assert (found.failed, found.accepted, len(tried)) == ({"pi": "it failed"}, {"a", "b", "c", "d"}, 2)


def test_a_package_that_fails_only_with_the_new_pi_is_upgraded_without_it():
    found, _ = search(lambda moved: ["a"] if "pi" in moved else [])
    assert (list(found.failed), found.accepted) == (["pi"], {"a", "b", "c", "d"})


def test_a_package_that_needs_the_new_pi_is_held_back_with_it():
    found, _ = search(lambda moved: ["old"] if "pi" in moved else moved & {"b"})
    assert (set(found.failed), found.accepted) == ({"pi", "b"}, {"a", "c", "d"})


def test_a_failure_that_names_nobody_is_found_by_halving():
    found, _ = search(lambda moved: "c" in moved)
    assert found.failed == {"c": "it failed"} and found.accepted == set(NAMES) - {"c"}


def test_what_is_left_at_the_limit_is_said_to_be_untried():
    found, tried = search(lambda moved: True, [f"p{number}" for number in range(40)])
    assert len(tried) == BUILD_LIMIT and len(found.failed) == 40 and NOT_TRIED in found.failed.values()


SETS = st.frozensets(st.sampled_from(NAMES))


@given(st.lists(st.tuples(SETS.filter(bool), SETS, SETS), max_size=4))
def test_whatever_fails_the_result_has_passed_as_a_whole(rules):
    def fault(moved):
        return next((blamed or True for new, old, blamed in rules if new <= moved and not old & moved), False)

    found, tried = search(fault)
    assert not found.accepted or (found.accepted in tried and not fault(found.accepted))
    assert sorted([*found.accepted, *found.failed]) == NAMES and len(set(tried)) == len(tried) <= BUILD_LIMIT
