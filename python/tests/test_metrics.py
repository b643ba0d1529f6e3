"""Metrics that not every client has, which way they improve, and tensors that must not move."""

import json
from collections import Counter

import numpy as np
import pytest
from clients import ONE_ROUND, SECURE, Returns, federate, w

import fedra


class Scores(Returns):
    def evaluate(self, weights, context):
        return self.answer[1:]


@pytest.mark.parametrize("extra", [{}, SECURE])
@pytest.mark.parametrize("last", [{"auc": np.nan, "seen": fedra.Sum([np.inf, 1])}, {}])
def test_a_metric_that_a_site_lacks_covers_the_others(extra, last):
    own = [{"auc": auc, "seen": fedra.Sum([1, 2])} for auc in (0.5, 0.75)] + [last]
    run = federate([Scores(w(at), 10, {"loss": at, **own[at]}) for at in range(3)], w(0), ONE_ROUND | extra)
    assert run.weights["w"] == pytest.approx(1, abs=1e-4) and run.summary["test_examples"] == 30
    metrics = run.summary["metrics"]
    assert (metrics["auc"], metrics["loss"], metrics["seen"].tolist()) == (0.625, 1, [2, 4])
    assert run.summary["partial_metrics"] == {"auc": 20} | ({"seen": 20} if last else {})
    assert any("`auc` covers 20 of the 30 held-out examples" in warning for warning in run.summary["warnings"])


def test_a_metric_can_be_a_maximum_or_a_minimum_unless_sums_are_masked():
    clients = [Scores(w(0), 1, {"most": fedra.Max(it), "least": fedra.Min(-it)}) for it in (-3, -1, -2)]
    clients.append(Scores(w(0), 0, {"most": fedra.Max(9)}))
    assert federate(clients, w(0)).summary["metrics"] == {"most": -1, "least": 1}
    with pytest.raises(fedra.Error, match="can only add up"):
        federate(clients, w(0), ONE_ROUND | SECURE)


@pytest.mark.parametrize(
    ("metric", "direction", "kept", "is_guess"),
    [("logloss", None, 4, False), ("cost", "min", 4, False), ("cost", None, 1, True), ("neg_loss", "max", 1, False)],
)
def test_early_stopping_never_guesses_a_direction_in_silence(metric, direction, kept, is_guess):
    evaluation = {"early_stopping": {"metric": metric, "patience": 3}, "direction": {metric: direction}}
    hook = lambda _, round: {metric: [9, 7, 5, 3, 4, 6, 8][round - 1]}  # noqa: E731
    run = federate([Returns(w(1))], w(0), {"training": {"rounds": 7}, "evaluation": evaluation}, evaluate=hook)
    assert run.summary["kept_round"] == kept
    assert any("evaluation.direction" in warning for warning in run.summary.get("warnings", [])) == is_guess


class Drifts:
    initial = {name: np.ones(4096, np.float32) for name in ("frozen", "trained")}

    def fit(self, weights, context):
        weights["trained"] += np.random.default_rng(context.seed).normal(size=4096)
        return weights, 5, {}


@pytest.mark.parametrize(("extra", "workers"), [({}, 1), (SECURE, 1), ({}, 2)])
def test_compression_does_not_move_a_frozen_tensor(extra, workers):
    job = {"training": {"rounds": 3}, "compression": {"bits": 2, "keep": 0.0625}} | extra
    run = federate([Drifts()] * 3, Drifts.initial, job, workers=workers)
    assert (run.weights["frozen"] == 1).all() and (run.weights["trained"] != 1).any()
    assert run.rounds[0]["train_metrics"] == {}


def test_noise_on_a_frozen_tensor_is_warned_of(caplog):
    federate([Drifts()] * 3, Drifts.initial, ONE_ROUND | {"privacy": {"epsilon": 1}})
    assert "`frozen`" in caplog.text and "trainable_only" in caplog.text


@pytest.mark.parametrize("extra", [{}, SECURE, {"compression": {"bits": 4, "download_bits": 8}}])
def test_an_unchanged_infinity_is_fine(extra):
    mask = np.triu(np.full((70, 70), -np.inf, np.float32), 1)
    run = federate([Returns(w(1) | {"mask": mask})] * 3, w(0) | {"mask": mask}, ONE_ROUND | extra)
    assert np.array_equal(run.weights["mask"], mask) and run.weights["w"] == pytest.approx(1, abs=0.3)
    with pytest.raises(fedra.Error, match="`mask` has changed where it is infinite"):
        federate([Returns(w(1) | {"mask": -mask})], w(0) | {"mask": mask})


@pytest.mark.parametrize(
    "how", [{"kind": "iid"}, {"kind": "shards", "per_client": 1}, {"kind": "dirichlet", "alpha": 0.3}]
)
def test_partition_gives_the_simulators_splits(desk, how):
    labels = np.random.default_rng(0).integers(4, size=600)
    (desk / "rows.csv").write_text("y,x\n" + "".join(f"{label},{row % 7}\n" for row, label in enumerate(labels)))
    job = {"seed": 3, "data": {"label": "y", "task": "multiclass", "test_fraction": 0, "min_count": 1}, **ONE_ROUND}
    run = fedra.simulate(job | {"simulation": {"data": "rows.csv", "partition": {"clients": 5, **how}}})
    parts = fedra.partition(labels, clients=5, seed=3, **how)
    assert sorted(np.concatenate(parts)) == list(range(600))
    mixes = (run.folder / "clients.jsonl").read_text().splitlines()
    assert [json.loads(mix)["labels"] for mix in mixes] == [Counter(map(str, labels[part])) for part in parts]


def test_partition_keeps_a_person_together():
    subject = np.arange(300) % 40
    parts = fedra.partition(subject % 2, "dirichlet", clients=4, subject=subject)
    assert sum(len(set(subject[part])) for part in parts) == 40
    with pytest.raises(fedra.Error, match="alpha"):
        fedra.partition(subject, clients=4, alpha=1)
