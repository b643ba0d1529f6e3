"""Clients that the tests share."""

import numpy as np

import fedra

ONE_ROUND = {"training": {"rounds": 1}}
SECURE = {"secure_aggregation": {"enabled": True}}


class Returns:
    def __init__(self, weights, examples=1, metrics=None):
        self.answer = weights, examples, metrics or {}

    def fit(self, weights, context):
        return self.answer


def w(*values, dtype=np.float32):
    return {"w": np.array(values, dtype)}


def federate(clients, initial, job=ONE_ROUND, **options):
    return fedra.simulate(job, clients.__getitem__, clients=len(clients), initial=initial, **options)


class Regression:
    """Least squares on its own seeded rows, with a momentum that it keeps between rounds."""

    initial = {"w": np.zeros(300, np.float32), "bias": np.zeros((), np.float64), "steps": np.array(0)}

    def __init__(self, index):
        self.x = np.random.default_rng(index).normal(size=(20 + index, 300)).astype(np.float32)
        self.y = self.x[:, 0] + 1

    def error(self, weights):
        return (self.x * weights["w"]).sum(axis=1) + np.float32(weights["bias"]) - self.y

    def fit(self, weights, context):
        error = self.error(weights) * (np.random.default_rng(context.seed).random(len(self.y)) < 0.8)
        velocity = 0.5 * context.state.get("velocity", 0) + (self.x * error[:, None]).mean(axis=0)
        context.state["velocity"] = velocity.astype(np.float32)
        weights["w"] -= context.learning_rate * context.state["velocity"]
        weights["bias"] -= context.learning_rate * error.mean()
        weights["steps"] += 1
        return weights, len(self.y), {"loss": np.mean(error**2)}

    def evaluate(self, weights, context):
        error = self.error(weights)
        return len(error), {"loss": np.mean(error**2), "signs": fedra.Sum(np.bincount(error > 0, minlength=2))}


def assert_same(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], strict=True)
