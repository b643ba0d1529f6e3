import numpy as np
import pytest
from clients import ONE_ROUND, SECURE, Returns, assert_same, federate, w

import fedra


@pytest.mark.parametrize(("weighting", "mean"), [("examples", 0.465714), ("uniform", 0.436667)])
def test_weighted_mean(weighting, mean):
    clients = [Returns(w(value), count) for count, value in [(1000, 0.42), (500, 0.38), (2000, 0.51)]]
    run = federate(clients, w(0), ONE_ROUND | {"aggregation": {"weighting": weighting}})
    assert run.weights["w"][0] == pytest.approx(mean, abs=1e-6)


def test_full_batch_steps_equal_pooled_gradient_descent():
    random = np.random.default_rng(0)
    x, y, parts = random.normal(size=(60, 4)), random.normal(size=60), np.split(np.arange(60), [7, 30])

    def step(weights, rows):
        return weights - 0.1 * x[rows].T @ (x[rows] @ weights - y[rows]) / len(rows)

    clients = [Returns({"w": step(np.ones(4), rows)}, len(rows)) for rows in parts]
    np.testing.assert_allclose(federate(clients, {"w": np.ones(4)}).weights["w"], step(np.ones(4), range(60)), 1e-8)


@pytest.mark.parametrize("extra", [{}, SECURE])
def test_every_type_and_layout_comes_back_as_it_went(extra):
    def model(count):
        frozen = np.full((2, 3), count, np.float16)
        frozen.flags.writeable = False
        return {
            "counter": np.int64(count),
            "frozen": frozen,
            "strided": np.arange(24, dtype=np.float32).reshape(4, 6).T[::2] * count,
            "swapped": np.array([count], ">f8"),
            "mask": np.array([True, False]),
            "empty": np.zeros((0, 3), np.int32),
        }

    run = federate([Returns(model(count)) for count in (10, 14, 10, 14)], model(0), ONE_ROUND | extra)
    assert_same(run.weights, model(12) | {"counter": np.array(12), "swapped": np.array([12.0])})


def test_buffers_bypass_the_server_optimiser():
    job = ONE_ROUND | {"aggregation": {"optimizer": "adam", "learning_rate": 0.1}}
    start, end = ({"bn.var": np.float32(value), "w": np.float32(value)} for value in (0.01, 0.001))
    run = federate([Returns(end)], start, job, buffers=["bn.var"])
    assert run.weights["bn.var"] == pytest.approx(0.001) and run.weights["w"] < -0.01


def test_privacy_clips_with_one_norm_and_adds_noise_once():
    start, end = {"a": np.zeros(1), "b": np.zeros(1)}, {"a": np.array([3.0]), "b": np.array([4.0])}
    clipped = federate([Returns(end)], start, ONE_ROUND | {"privacy": {"noise_multiplier": 0.001, "clip": 1}}).weights
    assert [clipped["a"][0], clipped["b"][0]] == pytest.approx([0.6, 0.8], abs=0.005)
    zeros = {"w": np.zeros(100_000, np.float32)}
    run = federate([Returns(zeros)] * 10, zeros, ONE_ROUND | {"privacy": {"noise_multiplier": 1, "clip": 1}})
    assert run.weights["w"].std() == pytest.approx(0.1, rel=0.01)
    with pytest.raises(fedra.Error, match="each person's gradient"):
        federate([Returns(zeros)], zeros, {"privacy": {"unit": "record", "epsilon": 1}})


@pytest.mark.parametrize("repeats", [1, 500])
def test_a_secure_sum_of_uneven_values(repeats):
    values = w(*[0.5, 100] * repeats)
    run = federate([Returns(values)] * 3, w(*[0, 0] * repeats), ONE_ROUND | SECURE)
    np.testing.assert_allclose(run.weights["w"], values["w"], atol=1e-4)


@pytest.mark.parametrize("extra", [{}, SECURE])
def test_metrics_are_averaged_or_summed(extra):
    class Counts(Returns):
        def evaluate(self, weights, context):
            count = self.answer[1]
            return count, {"size": count, "seen": fedra.Sum(count), "confusion": fedra.Sum([[count, 1], [0, 2]])}

    run = federate([Counts(w(0), count) for count in (1, 2, 7)], w(0), ONE_ROUND | extra)
    for metrics in run.summary["metrics"], run.rounds[0]["metrics"]:
        assert (metrics["size"], metrics["seen"]) == (5.4, 10)
        assert metrics["confusion"].tolist() == [[10, 3], [0, 6]]


GOOD = Returns(w(*[1] * 10), 100)


@pytest.mark.parametrize("options", [{}, {"workers": 2}])
@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((w(*[np.nan] * 10), 1, {}), "`w` holds NaN"),
        ((w(*[np.inf] * 10), 1, {}), "`w` holds NaN or infinity"),
        ((w(1), 1, {}), "`w` has shape [1]"),
        ((w(*[1] * 7), 1, {}), "`w` has shape [7]"),
        (({}, 1, {}), "`w` is missing"),
        ((GOOD.answer[0] | {"extra": np.ones(1)}, 1, {}), "`extra` is not in the model"),
        ((w(*[1] * 10, dtype=np.float64), 1, {}), "`w` is f64"),
        ((w(*[1] * 10, dtype=np.complex64), 1, {}), "`w` is complex64"),
        ((w(*[None] * 10, dtype=object), 1, {}), "`w` is object"),
        (({"w": [1.0] * 10}, 1, {}), "`w` is a list"),
        (([np.ones(10)], 1, {}), "must be a dict"),
        ((GOOD.answer[0], -199, {}), "claims -199 examples"),
        ((GOOD.answer[0], 1.5, {}), "whole number"),
        ((GOOD.answer[0], 1, {"note": "fine"}), "`note` must be a number"),
        ((GOOD.answer[0], 1, {"huge": fedra.Sum(np.ones(20_000))}), "huge"),
        (None, "must return (weights, examples, metrics)"),
    ],
)
def test_a_bad_client_is_rejected_by_name(answer, reason, options):
    bad = Returns(None)
    bad.answer = answer
    run = federate([GOOD, bad, GOOD], w(*[0] * 10), **options)
    [rejected] = run.rounds[0]["rejected"]
    assert rejected["client"] == "client-1" and reason in rejected["reason"]
    assert_same(run.weights, GOOD.answer[0])


def test_an_outsized_claim_is_named_and_bounded():
    clients = [Returns(w(0), 100), Returns(w(3), 10**9), Returns(w(0), 100)]
    run = federate(clients, w(0), ONE_ROUND | {"aggregation": {"max_examples": 100}})
    assert run.weights["w"][0] == 1 and "client-1 claims 1000000000" in run.summary["warnings"][0]


def test_clients_without_examples_have_no_effect():
    assert federate([Returns(w(5), 0), Returns(w(1), 3)], w(0)).weights["w"][0] == 1
    run = federate([Returns(w(5), 0)] * 2, w(2))
    assert run.weights["w"][0] == 2 and "no client had a training example" in run.summary["warnings"][0]
