"""Mapping policies that are Python functions."""

import copy
import threading

import pimc
import pytest
from pimc.policy import Place
from support import DIGITS, LSTM, TINY

CHIP = {"cores": 6, "xbars_per_core": 16}


def layer(bundle, name):
    return next(one for one in bundle.layers if one["name"] == name)


def test_copies_and_places_are_those_that_the_policy_gives():
    def mine(problem):
        assert threading.current_thread() is threading.main_thread()
        return {"conv1": Place(2, [5, 3]), "conv2": 3}

    bundle = pimc.compile(DIGITS, policy=mine, verify=True, **CHIP)
    assert layer(bundle, "conv1")["cores"] == [3, 5]
    assert [layer(bundle, f"conv{n}")["replicas"] for n in (1, 2, 3)] == [2, 3, 1]
    estimated = pimc.estimate(DIGITS, policy=mine, **CHIP)["layers"]
    assert [one["cores"] for one in estimated if one["name"] == "conv1"] == [[3, 5]]


def test_an_option_costs_the_crossbars_that_it_says_and_a_quicker_one_is_quicker():
    chosen = {}

    def quickest(problem):
        for group in problem.groups:
            small = [one for one in group.options if one.crossbars <= problem.crossbars // 5]
            chosen[group.name] = min(small, key=lambda one: one.time_ns)
        assert problem.fits(chosen) and copy.deepcopy(chosen) == chosen
        assert len({*group.options, *group.options}) == len(group.options)
        return chosen

    bundle = pimc.compile(DIGITS, policy=quickest, verify=True, **CHIP)
    for name, choice in chosen.items():
        assert layer(bundle, name)["crossbars"] == choice.crossbars == sum(choice.lanes)
        assert layer(bundle, name)["unfolding"] == choice.layout
    smallest = pimc.compile(DIGITS, policy=lambda _: {}, **CHIP)
    assert bundle.time()["latency_ns"] < smallest.time()["latency_ns"]


def test_a_policy_sees_the_pins_the_shared_weights_and_the_vector_times():
    seen = []

    def look(problem):
        pool = next((one for one in problem.layers if one.kind == "max pool"), None)
        seen.append((problem, pool and problem.vector_time_ns(pool, 2)))
        return {}

    pimc.estimate(DIGITS, policy=look, mapping={"layers": {"conv2": {"copies": 2}}}, **CHIP)
    problem, pooling_ns = seen[0]
    assert problem.groups[1].layers[0].pin["copies"] == problem.groups[1].smallest.copies == 2
    assert pooling_ns > 0 and len(problem.cores) == 6
    with pytest.raises(pimc.UsageError, match="only while its policy runs"):
        problem.fits({})
    assert pimc.compile(LSTM, policy=look, cores=2).verify()


@pytest.mark.parametrize(
    ("answer", "kind", "text"),
    [
        (None, pimc.DoesNotFit, "`wrong` finds no mapping"),
        ({"conv1": 60, "conv2": 60}, pimc.DoesNotFit, "finds no mapping"),
        ({"conv9": 1}, pimc.UsageError, "conv9.*conv1, conv2"),
        ({"conv1": 0}, pimc.UsageError, "from 1 to 64"),
        ({"conv1": 1.5}, TypeError, "no count of copies"),
        ({"conv1": None}, pimc.UsageError, "`conv1` no crossbars"),
        ({"conv1": Place(2, [0])}, pimc.UsageError, "1 core for 2 lanes"),
        ({"conv1": Place(1, [-1])}, pimc.UsageError, "core -1"),
        ({"conv1": Place(20, [0] * 20)}, pimc.UsageError, "core 0, which then holds 17"),
        ([1, 1, 1, 1], TypeError, "a dict or None"),
    ],
)
def test_a_wrong_answer_is_explained(answer, kind, text):
    def wrong(problem):
        return answer

    with pytest.raises(kind, match=text):
        pimc.estimate(DIGITS, policy=wrong, **CHIP)


def test_another_groups_option_is_refused():
    with pytest.raises(pimc.UsageError, match="not one of its own"):
        pimc.compile(DIGITS, policy=lambda problem: {"conv1": problem.groups[2].smallest})


@pytest.mark.parametrize("call", [pimc.compile, pimc.sweep])
def test_a_policys_own_exception_comes_through(call):
    with pytest.raises(ZeroDivisionError):
        call(TINY, policy=lambda _: 1 / 0)


def test_a_policy_may_call_pimc_and_be_swept():
    def nested(problem):
        assert pimc.estimate(TINY, policy=lambda _: {})["latency_ns"] > 0
        return {"conv1": len(problem.cores)}

    rows = pimc.sweep(DIGITS, policy=nested, cores=[2, 3])
    bundle = pimc.compile(DIGITS, policy=nested, cores=3)
    assert rows[1]["latency_ns"] == bundle.report["timing"]["latency_ns"]
    with pytest.raises(pimc.UsageError, match="--resume"):
        pimc.sweep(DIGITS, policy=nested, resume="kept")


def test_a_policy_maps_each_segment():
    chip = {"chip": "sram-edge", "cores": 1, "xbars_per_core": 4, "numerics": "ideal"}
    asked = set()

    def note(problem):
        asked.update(group.name for group in problem.groups)
        return {}

    bundle = pimc.compile(DIGITS, policy=note, verify=True, **chip)
    assert len(bundle.report["segments"]) > 1
    assert asked >= {one["name"] for one in bundle.layers if one["crossbars"]}
