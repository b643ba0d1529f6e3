"""Flower's clients under Fedra, against the same clients under Flower's own FedAvg."""

import os

import numpy as np
import pytest

# Before Flower is imported: no test may contact its makers. Ray is never started here.
os.environ.update(FLWR_TELEMETRY_ENABLED="0", FLWR_DISABLE_UPDATE_CHECK="1", RAY_USAGE_STATS_ENABLED="0")

from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, Metadata, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import fixedclipping_mod, secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import EvaluateIns, FitIns, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAvg as LegacyFedAvg
from flwr.serverapp.strategy import FedAvg

import fedra
from fedra.flower import Client, arrays, weights

ROWS = (10, 25, 40)
# More than ten arrays of one shape: sorted by name, they would change places without any error.
START = [np.full(2, position / 10) for position in range(12)]


@pytest.fixture(autouse=True)
def runs_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def context(round=1, state=None, **config):
    state = {} if state is None else state
    return fedra.Context(
        round=round, name="client-0", seed=1, learning_rate=0.1, training={}, config=config, state=state
    )


def least_squares(partition, layers, rate):
    """The layers after a gradient step on one partition's rows, and the loss before it."""
    x = np.random.default_rng(partition).normal(size=(ROWS[partition], 24))
    flat = np.concatenate(layers)
    residual = x @ (flat - np.arange(24))
    return np.split(flat - rate * x.T @ residual / len(x), 12), float(np.mean(residual**2))


class Regression(NumPyClient):
    def __init__(self, partition):
        self.partition = partition

    def fit(self, parameters, config):
        layers, loss = least_squares(self.partition, parameters, config["rate"])
        return layers, ROWS[self.partition], {"loss": loss}

    def evaluate(self, parameters, config):
        return least_squares(self.partition, parameters, 0)[1], ROWS[self.partition], {}


class Answers(NumPyClient):
    def __init__(self, answer):
        self.answer = answer

    def fit(self, parameters, config):
        return self.answer(parameters, config)


def reply(message, record, metrics):
    return Message(RecordDict({"model": record, "figures": MetricRecord(metrics)}), reply_to=message)


def training(function, **options):
    app = ClientApp(**options)
    app.train()(function)
    return app


def node_config(index):
    return {"partition-id": index, "num-partitions": len(ROWS)}


@pytest.mark.parametrize("as_app", [False, True])
def test_a_numpy_client_trains_as_under_flower(as_app):
    strategy, parameters = LegacyFedAvg(), ndarrays_to_parameters(START)
    clients = [Regression(index).to_client() for index in range(3)]
    for round in (1, 2, 3):
        results = [(None, client.fit(FitIns(parameters, {"rate": 0.1 / round}))) for client in clients]
        parameters, _ = strategy.aggregate_fit(round, results, [])
    loss, _ = strategy.aggregate_evaluate(3, [(None, c.evaluate(EvaluateIns(parameters, {}))) for c in clients], [])

    app = ClientApp(client_fn=lambda context: Regression(context.node_config["partition-id"]).to_client())
    run = fedra.simulate(
        {"training": {"rounds": 3}},
        lambda index: Client(app, node_config=node_config(index)) if as_app else Client(Regression(index)),
        clients=3,
        initial=weights(ndarrays_to_parameters(START)),
        configure=lambda round: {"rate": 0.1 / round},
    )
    np.testing.assert_allclose(arrays(run.weights), parameters_to_ndarrays(parameters), atol=1e-5)
    assert run.summary["metrics"]["loss"] == pytest.approx(loss, rel=1e-5)


def momentum_app():
    """Keeps a velocity in its state, so that it follows Flower only if the state lasts."""
    app = ClientApp()

    @app.train()
    def train(message, context):
        partition, layers = context.node_config["partition-id"], message.content["arrays"].to_numpy_ndarrays()
        rate = context.run_config["local.rate"] / message.content["config"]["server-round"]
        stepped, loss = least_squares(partition, layers, rate)
        velocity = np.subtract(stepped, layers)
        if "velocity" in context.state:
            velocity += 0.5 * context.state["velocity"]["0"].numpy()
        context.state["velocity"] = ArrayRecord([velocity])
        return reply(message, ArrayRecord(list(layers + velocity)), {"num-examples": ROWS[partition], "loss": loss})

    @app.evaluate()
    def evaluate(message, context):
        partition, layers = context.node_config["partition-id"], message.content["arrays"].to_numpy_ndarrays()
        metrics = {"num-examples": ROWS[partition], "pair": [least_squares(partition, layers, 0)[1], float(partition)]}
        return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)

    return app


@pytest.mark.parametrize(("workers", "secure"), [(1, False), (2, True)])
def test_an_app_with_state_trains_as_under_flower(workers, secure):
    app, strategy, record = momentum_app(), FedAvg(), ArrayRecord(START)
    nodes = [Context(1, index, node_config(index), RecordDict(), {"local.rate": 0.1}) for index in range(3)]

    def ask(kind, round):
        content = RecordDict({"arrays": record, "config": ConfigRecord({"server-round": round})})
        metadata = Metadata(1, "", 1, 2, "", "", created_at=4e9, ttl=60.0, message_type=kind)
        return [app(Message(content=content, metadata=metadata), node) for node in nodes]

    for round in (1, 2, 3):
        record, train_metrics = strategy.aggregate_train(round, ask("train", round))
    metrics = strategy.aggregate_evaluate(3, ask("evaluate", 3))

    run = fedra.simulate(
        {"training": {"rounds": 3}, "config": {"local": {"rate": 0.1}}, "secure_aggregation": {"enabled": secure}},
        lambda index: Client(app, node_config=node_config(index)),
        clients=3,
        initial=weights(START),
        workers=workers,
    )
    np.testing.assert_allclose(arrays(run.weights), record.to_numpy_ndarrays(), atol=1e-5)
    assert run.rounds[-1]["train_metrics"]["loss"] == pytest.approx(train_metrics["loss"], rel=1e-5)
    assert run.summary["metrics"]["pair"] == pytest.approx(metrics["pair"], rel=1e-5)


def test_a_client_that_cannot_evaluate_still_trains():
    def train(message, context):
        return reply(message, ArrayRecord([message.content["arrays"]["0"].numpy() + 1]), {"num-examples": 1})

    for app in (training(train), Answers(lambda layers, config: ([layers[0] + 1], 1, {}))):
        job, start = {"training": {"rounds": 2}}, weights([np.zeros(2)])
        run = fedra.simulate(job, lambda index, app=app: Client(app), clients=2, initial=start)
        assert run.weights["0"].tolist() == [2, 2]


def test_every_kind_of_record_lasts_in_the_state():
    kept = {
        "settings": ConfigRecord({"text": "é", "bytes": b"\0", "flags": [True], "none": []}),
        "figures": MetricRecord({"count": -3, "history": [0.1, 0.2]}),
        "layers": ArrayRecord({"b": Array(np.ones(2, np.float16)), "a": Array(np.arange(3))}),
    }
    seen, state = [], {}

    def train(message, context):
        seen.append(dict(context.state))
        context.state = RecordDict(kept if len(seen) == 1 else {})
        return reply(message, message.content["arrays"], {"num-examples": 1})

    for round in (1, 2, 3):
        Client(training(train)).fit(weights(START), context(round, state))
    assert seen == [{}, kept, {}]
    assert list(seen[1]["layers"]) == ["b", "a"]


def test_mods_lifespan_and_other_record_keys():
    events = []

    def mod(message, context, call_next):
        events.append("mod")
        return call_next(message, context)

    def train(message, context):
        events.append(dict(message.content["settings"]))
        return reply(message, message.content["net"], {"rows": 5})

    app = training(train, mods=[mod])

    @app.lifespan()
    def lifespan(context):
        events.append("enter")
        yield
        events.append("exit")

    client = Client(app, arrayrecord_key="net", configrecord_key="settings", weighted_by_key="rows")
    assert client.fit(weights(START), context(round=4, sizes=[1, 2]))[1:] == (5, {})
    assert events == ["enter", "mod", {"sizes": [1, 2], "server-round": 4}, "exit"]


def test_named_weights_are_a_list_only_in_a_stated_order():
    def by_name(message, context):
        return reply(message, ArrayRecord(dict(reversed(list(message.content["arrays"].items())))), {"num-examples": 1})

    def as_list(message, context):
        first, second = message.content["arrays"].to_numpy_ndarrays()
        return reply(message, ArrayRecord([first + 10, second]), {"num-examples": 1})

    named = {"bias": np.array([1.0]), "weight": np.array([2.0])}
    assert Client(training(by_name)).fit(named, context())[0] == named
    for app in (training(as_list), Answers(lambda layers, config: ([layers[0] + 10, layers[1]], 1, {}))):
        assert Client(app, order=["weight", "bias"]).fit(named, context())[0] == {"bias": [1], "weight": [12]}
        with pytest.raises(fedra.Error, match="names and no order"):
            Client(app).fit(named, context())
        with pytest.raises(fedra.Error, match="must name each of the weights once"):
            Client(app, order=["weight"]).fit(named, context())
    with pytest.raises(fedra.Error, match="names and no order"):
        arrays(named)


def test_arrays_return_to_their_types_and_metrics_become_numbers():
    answer = [np.array([0.5]), np.array(2.9999)], 3, {"site": "Leeds", "converged": True, "loss": 0.25, "auc": np.nan}
    start = weights([np.zeros(1, np.float32), np.array(0)])
    with pytest.warns(UserWarning, match="(site|auc) is left out"):
        trained, examples, metrics = Client(Answers(lambda *_: answer)).fit(start, context())
    np.testing.assert_array_equal(trained["0"], np.array([0.5], np.float32), strict=True)
    np.testing.assert_array_equal(trained["1"], np.array(3), strict=True)
    assert (examples, metrics) == (3, {"converged": 1.0, "loss": 0.25})

    app = training(lambda message, _: reply(message, ArrayRecord(START), {"num-examples": 1, "steps": [0.5] * 100}))
    with pytest.warns(UserWarning, match="steps is left out"):
        assert Client(app).fit(weights(START), context())[2] == {}


@pytest.mark.parametrize(
    ("app", "options", "message"),
    [
        (Regression, {}, "must be a NumPyClient"),
        (Regression(0), {"node_config": {"partition-id": 0}}, "only a ClientApp reads"),
        (Regression(0), {"weighted_by_key": "rows"}, "apply only to a ClientApp"),
        (NumPyClient(), {}, "FIT_NOT_IMPLEMENTED"),
        (Answers(lambda layers, config: (layers[:2], 1, {})), {}, "sent 12 arrays, but returned 2"),
        (Answers(lambda layers, config: ([], 1, {})), {}, "sent 12 arrays, but returned 0"),
        (training(lambda message, _: Message(Error(3, "no data"), reply_to=message)), {}, "error 3: no data"),
        (training(lambda message, _: None), {}, "must return a Message"),
        (training(lambda message, _: Message(message.content, reply_to=message)), {}, "exactly one MetricRecord"),
        (training(lambda message, _: reply(message, ArrayRecord(START), {"n": 1})), {}, "lack 'num-examples'"),
        (training(lambda message, _: reply(message, ArrayRecord(START), {"num-examples": 0.5})), {}, "whole number"),
    ],
)
def test_mistakes_are_named(app, options, message):
    with pytest.raises(fedra.Error, match=message):
        Client(app, **options).fit(weights(START), context())


@pytest.mark.parametrize(("mod", "remedy"), [(secaggplus_mod, "secure_aggregation"), (fixedclipping_mod, "privacy")])
def test_a_mod_that_needs_flowers_server_is_named(mod, remedy):
    app = ClientApp(client_fn=lambda context: Regression(0).to_client(), mods=[mod])
    with pytest.raises(fedra.Error, match=f"{mod.__name__} needs Flower's server.*{remedy}"):
        Client(app).fit(weights(START), context())


def test_each_run_has_its_own_id():
    ids = []

    def note(message, context, call_next):
        ids.append((context.run_id, message.metadata.run_id))
        return call_next(message, context)

    app = ClientApp(client_fn=lambda context: Regression(0).to_client(), mods=[note])
    for _ in range(2):
        job = {"training": {"rounds": 2}, "config": {"rate": 0.1, "lr": 0.1}}
        fedra.simulate(job, lambda _: Client(app), clients=1, initial=weights(START))
    assert len(set(ids)) == 2 and all(one == other for one, other in ids)
