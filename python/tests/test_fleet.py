"""Over-selection, buffering and participation caps on simulated devices."""

import numpy as np
import pytest
from clients import assert_same, federate, w

import fedra

UNEQUAL = {"compute_sigma": 1.0}
EQUAL = {"train_time": "10s", "compute_sigma": 0, "bandwidth_sigma": 0, "latency_sigma": 0, "latency": "1s"}


class Device:
    """Adds one to its own place in the model, and notes its place and the round that asked."""

    def __init__(self, index, turns):
        self.index, self.turns = index, turns

    def fit(self, weights, context):
        self.turns.append((self.index, context.round))
        weights["w"][self.index] += 1
        return weights, 1, {}


def train(fleet, rounds=20, **tables):
    turns = []
    devices = [Device(index, turns) for index in range(60)]
    job = {"training": {"rounds": rounds, "clients_per_round": 10}, "simulation": {"fleet": fleet}} | tables
    return federate(devices, w(*[0] * 60), job | {"evaluation": {"every": rounds}}), np.array(turns)


def test_equal_devices_take_their_training_time_and_a_round_trip():
    run, _ = train(EQUAL)
    assert [record["simulated_seconds"] for record in run.rounds[:-1]] == pytest.approx([12] * 19, abs=0.01)
    assert run.summary["wasted_seconds"] == 0


def test_over_selection_stops_at_its_goal_and_saves_time():
    plain, _ = train(UNEQUAL)
    eager, turns = train(UNEQUAL, federation={"over_select": 1.3})
    assert {(record["selected"], record["reported"]) for record in eager.rounds} == {(13, 10)}
    np.testing.assert_allclose(eager.weights["w"], np.bincount(turns[:, 0], minlength=60) / 10, atol=1e-5)
    assert eager.summary["simulated_seconds"] < 0.7 * plain.summary["simulated_seconds"]
    assert eager.summary["wasted_seconds"] > 0


def test_a_buffer_weighs_each_update_by_its_staleness():
    run, turns = train(UNEQUAL, federation={"buffer": 3})
    expected = np.zeros(60)
    for record, buffer in zip(run.rounds, turns[:60].reshape(20, 3, 2), strict=True):
        places, staleness = buffer[:, 0], record["round"] - buffer[:, 1]
        np.add.at(expected, places, (1 + staleness) ** -0.5 / 3)
        assert record["staleness"] == pytest.approx(staleness.mean())
    assert max(record["staleness"] for record in run.rounds) > 1
    np.testing.assert_allclose(run.weights["w"], expected, atol=1e-5)


@pytest.mark.parametrize("federation", [{"buffer": 3}, {"over_select": 1.3}, {"require": ["idle"]}])
def test_a_fleet_that_comes_and_goes_is_reproducible(federation):
    fleet = UNEQUAL | {"availability": 0.5, "dropout": 0.1}
    (one, _), (other, _) = train(fleet, federation=federation), train(fleet, federation=federation)
    assert_same(one.weights, other.weights)
    assert one.summary["simulated_seconds"] == other.summary["simulated_seconds"]
    assert one.summary["wasted_bytes"] > 0


def capped_epsilon(multiplier, releases, **tables):
    """Of a fleet whose devices each take part in at most so many releases."""
    privacy = {"noise_multiplier": multiplier, "max_participations": releases}
    run, turns = train(UNEQUAL, rounds=8, privacy=privacy, **tables)
    assert np.bincount(turns[:, 0]).max() == releases
    return run.summary["privacy"]["epsilon"]


def test_a_cap_bounds_epsilon_and_over_selection_needs_twice_the_noise():
    # Two releases at 4√2 are one Gaussian release at 4, whose ε at δ = 1e-5 is 0.9263 (Balle and Wang 2018).
    assert capped_epsilon(4 * 2**0.5, 2) == pytest.approx(0.9263, rel=0.01)
    assert capped_epsilon(8 * 2**0.5, 2, federation={"over_select": 1.3}) == pytest.approx(0.9263, rel=0.01)


@pytest.mark.parametrize(
    ("tables", "reason"),
    [
        ({"secure_aggregation": {"enabled": True}}, "masks"),
        ({"compression": {"keep": 0.1}}, "shared sketches"),
        ({"privacy": {"epsilon": 1}}, "one client twice"),
        ({"aggregation": {"rule": "median"}}, "robust rule"),
    ],
)
def test_a_buffer_refuses_what_needs_rounds(tables, reason):
    with pytest.raises(fedra.Error, match=reason):
        train(UNEQUAL, federation={"buffer": 3}, **tables)


@pytest.mark.parametrize(
    ("over_select", "tables", "reason"),
    [
        (1.3, {"privacy": {"epsilon": 1}, "compression": {"top_k": 0.5, "error_feedback": True}}, "clients keep"),
        (1.3, {"privacy": {"epsilon": 1}, "model": {"personal": ["w"]}}, "clients keep"),
        (2, {"secure_aggregation": {"enabled": True}}, "raise `secure_aggregation.dropout`"),
        (1.3, {"privacy": {"noise_multiplier": 0.8, "clip": "adaptive"}}, "only `federation.min_reports` devices"),
    ],
)
def test_over_selection_refuses_what_it_would_make_unsound(over_select, tables, reason):
    with pytest.raises(fedra.Error, match=reason):
        train(UNEQUAL, federation={"over_select": over_select}, **tables)


def test_a_device_that_can_be_displaced_from_a_noisy_sum_keeps_no_state():
    class Remembers:
        def fit(self, weights, context):
            context.state["seen"] = weights["w"]
            return weights, 1, {}

    job = {"training": {"clients_per_round": 4}, "federation": {"over_select": 1.3}, "privacy": {"epsilon": 1}}
    with pytest.raises(fedra.Error, match="keeps state"):
        federate([Remembers()] * 8, w(0), job)


def test_a_cap_ends_a_secure_run_once_too_few_devices_are_left_for_a_sum():
    job = {"training": {"clients_per_round": 3}, "secure_aggregation": {"enabled": True}}
    job["privacy"] = {"epsilon": 1, "max_participations": 1}
    summary = federate([Device(0, [])] * 8, w(0), job).summary
    assert (summary["rounds"], summary["ended"]) == (2, "budget")


def test_an_over_selected_secure_sum_keeps_spare_clients_for_unmasking():
    """28 are asked, and 19 must see the sum through. Were it closed at 20 reports, most attempts would fail."""
    tables = {"training": {"rounds": 30, "clients_per_round": 20}, "federation": {"over_select": 1.4}}
    tables |= {"simulation": {"fleet": UNEQUAL | {"dropout": 0.04}, "cryptography": False}}
    run, _ = train(UNEQUAL, secure_aggregation={"enabled": True}, **tables)
    assert len(run.rounds) == 30
    assert max(record["reported"] for record in run.rounds) == 23
