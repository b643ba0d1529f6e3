"""Each algorithm and rule against a NumPy version written from its paper."""

from pathlib import Path

import numpy as np
import pytest
from clients import ONE_ROUND, SECURE, Regression, Returns, assert_same, federate, w

import fedra

RANDOM = np.random.default_rng(1)
SIZES = np.array([2, 3, 8, 5, 11, 4])
# A site repeats one row, so the order of its batches does not matter, while their number differs.
X = np.column_stack([RANDOM.uniform(-1, 1, (len(SIZES), 3)).round(3), np.ones(len(SIZES))])
Y = RANDOM.uniform(-1, 1, len(SIZES)).round(3)
ROUNDS, RATE, BATCH = 6, 0.05, 2


@pytest.fixture
def job():
    for site, size in enumerate(SIZES):
        Path(f"{site}.csv").write_text("a,b,c,y\n" + (",".join(map(str, [*X[site, :3], Y[site]])) + "\n") * size)
    return {
        "data": {"task": "regression", "label": "y", "test_fraction": 0, "ranges": dict.fromkeys("abcy", [-1, 1])},
        "training": {"rounds": ROUNDS, "epochs": 2, "batch_size": BATCH, "learning_rate": RATE},
        "federation": {"min_reports": 1},
        "simulation": {"sites": {str(site): f"{site}.csv" for site in range(len(SIZES))}},
    }


def merged(job, extra):
    return job | {table: job.get(table, {}) | keys for table, keys in extra.items()}


def vector(run):
    return np.append(run.weights["0.weight"], run.weights["0.bias"]).astype(float)


def reference(model, cohorts, algorithm="fedavg", proximal_mu=0.0, momentum=0.0, optimizer="sgd", server_rate=1.0):
    control, controls, drifts = np.zeros(4), np.zeros((len(SIZES), 4)), []
    first, second = np.zeros(4), np.full(4, 1e-6)
    for cohort in cohorts:
        deltas, efforts, control_change = [], [], np.zeros(4)
        for site in cohort:
            local, velocity, steps, effort, pace = model.copy(), 0, 2 * -(-SIZES[site] // BATCH), 0, 0
            for _ in range(steps):
                gradient = 2 * (X[site] @ local - Y[site]) * X[site] + proximal_mu * (local - model)
                velocity, pace = momentum * velocity + gradient + control - controls[site], momentum * pace + 1
                local, effort = local - RATE * velocity, effort + pace
            if algorithm == "scaffold":
                own = controls[site] - control + (model - local) / (steps * RATE)
                control_change, controls[site] = control_change + own - controls[site], own
            deltas.append(local - model)
            efforts.append(effort)
        control = control + control_change / len(SIZES)
        shares = np.ones(len(cohort)) / len(cohort) if algorithm == "scaffold" else SIZES[cohort] / SIZES[cohort].sum()
        if algorithm == "fednova":
            deltas = np.array(deltas) / np.array(efforts)[:, None] * (shares @ efforts)
        step = shares @ deltas
        drifts.append(np.sqrt(shares @ ((deltas - step) ** 2).sum(axis=1)))
        if optimizer == "momentum":
            step = first = 0.9 * first + step
        elif optimizer != "sgd":
            first = step if optimizer == "adagrad" else 0.9 * first + 0.1 * step
            second = {
                "adam": 0.99 * second + 0.01 * step**2,
                "yogi": second - 0.01 * step**2 * np.sign(second - step**2),
                "adagrad": second + step**2,
            }[optimizer]
            step = first / (np.sqrt(second) + 1e-3)
        model = model + server_rate * step
    return model, drifts


@pytest.mark.parametrize("setting", [{}, SECURE, {"simulation": {"dropout": 0.3}}])
@pytest.mark.parametrize(
    ("training", "optimizer"),
    [
        ({}, "sgd"),
        ({"algorithm": "fedprox", "proximal_mu": 1.0}, "sgd"),
        ({"algorithm": "scaffold"}, "sgd"),
        ({"algorithm": "scaffold"}, "adam"),
        ({"algorithm": "fednova"}, "sgd"),
        ({"algorithm": "fednova", "momentum": 0.5}, "sgd"),
        *(({}, name) for name in ["momentum", "adam", "yogi", "adagrad"]),
    ],
)
def test_an_algorithm_matches_numpy_across_a_restart(job, training, optimizer, setting):
    def interrupt(record):
        if record["round"] == 2:
            raise KeyboardInterrupt

    start = vector(fedra.simulate(merged(job, {"aggregation": {"learning_rate": 1e-29}})))
    rate = 1.0 if optimizer == "sgd" else 0.1
    job = merged(job, {"training": training, "aggregation": {"optimizer": optimizer, "learning_rate": rate}} | setting)
    with pytest.raises(KeyboardInterrupt):
        fedra.simulate(job, out="run", on_round=interrupt)
    run = fedra.simulate(job, out="run", resume=True)
    cohorts = [[site for site in range(len(SIZES)) if str(site) not in row.get("missing", [])] for row in run.rounds]
    expected, drifts = reference(start, cohorts, **training, optimizer=optimizer, server_rate=rate)
    np.testing.assert_allclose(vector(run), expected, atol=2e-5)
    np.testing.assert_allclose([row["drift"] for row in run.rounds], drifts, atol=2e-4)
    assert (min(map(len, cohorts)) < len(SIZES)) == ("simulation" in setting)


@pytest.mark.parametrize("training", [{"algorithm": "fedprox", "proximal_mu": 1.0}, {"algorithm": "fednova"}])
def test_an_algorithm_acts_under_record_level_privacy(job, training):
    start = vector(fedra.simulate(merged(job, {"aggregation": {"learning_rate": 1e-29}})))
    # With one batch to an epoch and faint noise, DP-SGD is plain gradient descent.
    job = merged(job, {"training": training | {"batch_size": "full", "epochs": 5}})
    private = fedra.simulate(job | {"privacy": {"unit": "record", "noise_multiplier": 0.001, "clip": 10}})
    np.testing.assert_allclose(vector(private), vector(fedra.simulate(job)), atol=0.003)
    assert np.abs(vector(private) - start).max() > 0.05


def krum_order(values, byzantine):
    distances = np.sort(((values[:, None] - values[None]) ** 2).sum(axis=2), axis=1)
    return np.argsort(distances[:, 1 : len(values) - byzantine - 1].sum(axis=1), kind="stable")


def bounded(values, norm):
    return values * np.minimum(1, norm / np.linalg.norm(values, axis=1, keepdims=True))


@pytest.mark.parametrize("count", [7, 8, 13, 33, 50])
@pytest.mark.parametrize(
    ("aggregation", "rule"),
    [
        ({"rule": "median"}, lambda v: np.median(v, axis=0)),
        ({"rule": "trimmed-mean", "trim": 0.25}, lambda v: np.sort(v, 0)[len(v) // 4 : -(len(v) // 4)].mean(axis=0)),
        ({"rule": "krum", "byzantine": 2}, lambda v: v[krum_order(v, 2)[0]]),
        ({"rule": "multi-krum", "byzantine": 2}, lambda v: v[krum_order(v, 2)[:-2]].mean(axis=0)),
        ({"max_norm": 70.0}, lambda v: bounded(v, 70).mean(axis=0)),
        ({"rule": "median", "max_norm": 70.0}, lambda v: np.median(bounded(v, 70), axis=0)),
    ],
)
def test_a_robust_rule_matches_numpy(aggregation, rule, count):
    def split(values):
        return {"narrow": values[:-9].astype(np.float32), "wide": values[-9:]}

    random = np.random.default_rng(count)
    values = random.normal(size=(count, 9001)) * random.uniform(0.5, 1.5, (count, 1))
    clients = [Returns(split(row)) for row in values] + [Returns(split(values[0] + 1e6), 0)]
    run = federate(clients, split(np.zeros(9001)), ONE_ROUND | {"aggregation": aggregation})
    np.testing.assert_allclose(np.append(run.weights["narrow"], run.weights["wide"]), rule(values), atol=1e-5)


def test_attackers_do_what_their_name_says(job):
    def attacked(kind, scale, clients):
        attack = {"simulation": {"attack": {"kind": kind, "fraction": 0.25, "scale": scale}}}
        return federate(clients, {"w": np.zeros(10_000, np.float32)}, ONE_ROUND | attack).weights["w"]

    ones = [Returns({"w": np.ones(10_000, np.float32)})] * 8
    assert attacked("sign-flip", 10, ones)[0] == (6 - 20) / 8
    assert attacked("noise", 4, ones).std() == pytest.approx(4 * np.sqrt(2) / 8, rel=0.03)

    start = vector(fedra.simulate(merged(job, {"aggregation": {"learning_rate": 1e-29}})))
    job = merged(job, {"training": {"rounds": 1, "epochs": 1, "batch_size": "full"}})

    def by_all(kind, scale):
        attack = {"kind": kind, "fraction": 1, "scale": scale}
        extra = {"simulation": {"attack": attack}, "aggregation": {"weighting": "uniform"}}
        return vector(fedra.simulate(merged(job, extra))) - start

    honest, mirrored = (-RATE * 2 * (X @ start - labels)[:, None] * X for labels in (Y, -Y))
    np.testing.assert_allclose(by_all("label-flip", 1), mirrored.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(by_all("little-is-enough", 2), honest.mean(0) - 2 * honest.std(0, ddof=1), atol=1e-6)


class Own:
    """Moves both tensors by its index, and scores how far `own` is from twice that."""

    def __init__(self, index):
        self.index = index

    def fit(self, weights, context):
        return {name: array + self.index * context.training["epochs"] for name, array in weights.items()}, 1, {}

    def evaluate(self, weights, context):
        return 1, {"gap": abs(weights["own"][0] - 2 * self.index)}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("extra", [{}, SECURE, {"compression": {"bits": 8}}])
def test_personal_tensors_stay_with_their_clients(extra, workers):
    initial = {"own": np.zeros(300, np.float32), "shared": np.zeros(300, np.float32)}
    job = {"model": {"personal": ["o*"]}, "training": {"rounds": 2}} | extra
    run = fedra.simulate(job, Own, clients=5, initial=initial, workers=workers)
    assert not run.weights["own"].any() and run.weights["shared"].mean() == pytest.approx(4, abs=0.05)
    assert (run.summary["metrics"], run.summary["shared_metrics"]) == ({"gap": 0}, {"gap": 4})


def test_tuning_is_scored_and_never_kept():
    initial = {"own": np.zeros(1, np.float32), "shared": np.zeros(1, np.float32)}
    run = fedra.simulate({"training": {"rounds": 1, "finetune_epochs": 3}}, Own, clients=5, initial=initial)
    assert run.weights["own"][0] == 2
    assert (run.summary["metrics"], run.summary["spread"]) == ({"gap": 4}, {"gap": [2, 3, 4, 5, 6]})


def test_fedprox_needs_a_client_that_implements_it():
    class Proximal(Regression):
        algorithms = ("fedprox",)

    job = {"training": {"rounds": 1, "algorithm": "fedprox"}}
    assert fedra.simulate(job, Proximal, clients=2, initial=Regression.initial).rounds[0]["reported"] == 2
    with pytest.raises(fedra.Error, match="does not add the proximal term"):
        fedra.simulate(job, Regression, clients=2, initial=Regression.initial)


@pytest.mark.parametrize("extra", [{}, SECURE])
def test_diverse_cohorts_reach_everyone_and_mix_the_kinds(extra):
    def cohorts(sampling, stop=None, **options):
        seen = {}

        class Kind:
            def __init__(self, index):
                self.index = index

            def fit(self, weights, context):
                seen.setdefault(context.round, []).append(self.index)
                return {"w": weights["w"] + np.eye(4, dtype=np.float32)[self.index % 4]}, 1, {}

        job = {"training": {"rounds": 40, "clients_per_round": 4}, "federation": {"sampling": sampling}} | extra
        return seen, fedra.simulate(job, Kind, clients=40, initial=w(0, 0, 0, 0), on_round=stop, **options)

    def kinds(seen):
        return np.mean([len({index % 4 for index in seen[number]}) for number in range(11, 41)])

    def interrupt(record):
        if record["round"] == 15:
            raise KeyboardInterrupt

    diverse, unbroken = cohorts("diverse")
    assert sorted(index for number in range(1, 11) for index in diverse[number]) == list(range(40))
    assert len({index for number in range(21, 41) for index in diverse[number]}) == 40
    assert (kinds(diverse) > kinds(cohorts("uniform")[0]) + 0.7) == (not extra)
    with pytest.raises(KeyboardInterrupt):
        cohorts("diverse", interrupt, out="run")
    assert_same(cohorts("diverse", out="run", resume=True)[1].weights, unbroken.weights)
