import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import pytest
from clients import ONE_ROUND, SECURE, Regression, Returns, assert_same, federate, w

import fedra

HOSPITALS = Path(__file__).parents[2] / "examples/hospitals/job.toml"
JOB = {"training": {"rounds": 4, "learning_rate": 0.02, "clients_per_round": 5}}


def regress(job=JOB, client=Regression, **options):
    return fedra.simulate(job, client, clients=7, initial=Regression.initial, **options)


def test_a_built_in_job_gives_the_commands_model(command):
    run = fedra.simulate(HOSPITALS, out="ours")
    command("simulate", str(HOSPITALS), "--out", "theirs")
    assert Path("ours/model.safetensors").read_bytes() == Path("theirs/model.safetensors").read_bytes()
    assert run.summary["metrics"]["auc"] > 0.85 and len(run.rounds) == 50 and run.weights["0.weight"].ndim == 2


@pytest.mark.parametrize(
    "extra",
    [
        {},
        SECURE,
        {"compression": {"bits": 4, "error_feedback": True}},
        {"privacy": {"noise": "local", "noise_multiplier": 0.001}},
        {"simulation": {"dropout": 0.2}},
    ],
)
def test_the_number_of_workers_changes_nothing(extra):
    one, three = regress(JOB | extra), regress(JOB | extra, workers=3)
    assert_same(one.weights, three.weights)
    assert [row["bytes_up"] for row in one.rounds] == [row["bytes_up"] for row in three.rounds]
    assert one.rounds[-1]["metrics"]["loss"] < one.rounds[0]["metrics"]["loss"]


def test_clients_are_made_on_demand_on_the_calling_thread():
    alive, seen = weakref.WeakSet(), []

    def make(index):
        alive.add(client := Returns(w(1)))
        seen.append((len(alive), threading.current_thread()))
        return client

    fedra.simulate(ONE_ROUND, make, clients=200, initial=w(0))
    assert set(seen) == {(1, threading.current_thread())}


def test_state_counts_only_the_rounds_that_used_the_update_and_outlasts_a_restart():
    class Counts:
        def __init__(self, index):
            self.index = index

        def fit(self, weights, context):
            context.state["turns"] = context.state.get("turns", np.array(0)) + 1
            is_spoilt = (self.index, context.round) == (0, 2)
            return w(np.nan if is_spoilt else 0), 1, {f"turns{self.index}": context.state["turns"]}

    def interrupt(record):
        if record["round"] == 3:
            raise KeyboardInterrupt

    options = {"clients": 3, "initial": w(0), "out": "run"}
    with pytest.raises(KeyboardInterrupt):
        fedra.simulate({"training": {"rounds": 5}}, Counts, on_round=interrupt, **options)
    run = fedra.simulate({"training": {"rounds": 5}}, Counts, resume=True, **options)
    assert run.rounds[-1]["train_metrics"] == {"turns0": 4, "turns1": 5, "turns2": 5}


def test_state_is_refused_where_it_would_give_away_a_secret_sample():
    run = regress(JOB | {"privacy": {"epsilon": 8}})
    assert "keeps state between rounds" in run.summary["warnings"][-1]


def test_hooks_configure_score_and_stop():
    contexts, records = [], []

    class Follows:
        def fit(self, weights, context):
            contexts.append(context)
            return w(context.config["target"]), 1, {}

    job = {
        "config": {"target": -1, "other": [1, 2]},
        "training": {"rounds": 9, "learning_rate": 1, "learning_rate_decay": 0.5},
    }
    run = federate(
        [Follows()],
        w(0),
        job,
        configure=lambda number: {"target": np.int64(10 * number)},
        evaluate=lambda weights: {"value": weights["w"][0]},
        on_round=lambda record: records.append(record) or record["round"] == 3,
    )
    assert records == run.rounds and [row["central_metrics"] for row in records] == [{"value": n} for n in (10, 20, 30)]
    assert (run.summary["ended"], run.summary["central_metrics"]) == ("stopped", {"value": 30})
    last = contexts[-1]
    assert (last.round, last.name, last.learning_rate, last.training["epochs"]) == (3, "client-0", 0.25, 1)
    assert last.config == {"target": 30, "other": [1, 2]} and len({context.seed for context in contexts}) == 3


def test_a_custom_rule_gets_every_clients_weights():
    def median(updates, counts):
        assert counts == [1, 2, 3]
        return {name: np.median([update[name] for update in updates], axis=0) for name in updates[0]}

    clients = [Returns(w(value) | {"n": np.array(count)}, count) for count, value in [(1, 1), (2, 90), (3, 2)]]
    initial = w(7) | {"n": np.array(0)}
    assert_same(federate(clients, initial, aggregate=median).weights, w(2) | {"n": np.array(2)})
    for extra in SECURE, {"privacy": {"epsilon": 1}}:
        with pytest.raises(fedra.Error, match="`aggregate`"):
            federate(clients, initial, ONE_ROUND | extra, aggregate=median)
    with pytest.raises(fedra.Error, match="`aggregate` hook, tensor `n` is missing"):
        federate(clients, initial, aggregate=lambda updates, counts: w(0))


@pytest.mark.parametrize("hook", ["evaluate", "configure", "on_round", "aggregate"])
def test_a_failing_hook_is_the_cause_of_the_error(hook):
    with pytest.raises(fedra.Error, match=f"`{hook}` hook failed") as failure:
        federate([Returns(w(1))], w(0), **{hook: lambda *_: 1 / 0})
    assert isinstance(failure.value.__cause__, ZeroDivisionError)


class Divides:
    def fit(self, weights, context):
        return weights, 1 // 0, {}


@pytest.mark.parametrize("workers", [1, 2])
def test_an_exception_arrives_with_its_name_and_traceback(workers, caplog):
    run = federate([Returns(w(1)), Divides(), Returns(w(1))], w(0), workers=workers)
    assert "ZeroDivisionError" in run.rounds[0]["rejected"][0]["reason"]
    assert "client-1 raised" in caplog.text and "1 // 0" in caplog.text
    with pytest.raises(fedra.Error, match=r"(?s)client-0 raised.*in fit.*1 // 0") as failure:
        federate([Divides()], w(0), workers=workers)
    assert isinstance(failure.value.__cause__, ZeroDivisionError) == (workers == 1)


def test_a_crashed_worker_costs_only_the_client_that_crashed_it():
    class Crashes(Regression):
        def fit(self, weights, context):
            if (context.name, context.round) == ("client-3", 2):
                os._exit(1)
            return super().fit(weights, context)

    class Fails(Regression):
        def fit(self, weights, context):
            assert (context.name, context.round) != ("client-3", 2)
            return super().fit(weights, context)

    job = {"training": {"rounds": 3, "learning_rate": 0.02}}
    run = regress(job, Crashes, workers=2)
    assert run.rounds[1]["rejected"] == [{"client": "client-3", "reason": "its worker process crashed"}]
    assert_same(run.weights, regress(job, Fails).weights)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("workers", [0, 1, 2])
def test_ctrl_c_ends_a_run_that_would_take_hours(workers):
    """With no workers the model is built in, and Rust has the time to itself."""
    program = f"""
import pathlib, signal, time, numpy, fedra
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts with it ignored.
class Sleeps:
    def fit(self, weights, context):
        pathlib.Path("started").touch()
        time.sleep(9999)
if {workers}:
    fedra.simulate({{}}, lambda _: Sleeps(), clients=4, initial={{"w": numpy.ones(1)}}, workers={workers})
fedra.simulate("long.toml", configure=lambda _: pathlib.Path("started").touch() or {{}})
"""
    job = HOSPITALS.read_text().replace("rounds = 50", "epochs = 999999999")
    Path("long.toml").write_text(job.replace('= "cleve', f'= "{HOSPITALS.parent}/cleve').split("hungary =")[0])
    Path("long.toml").write_text(Path("long.toml").read_text().replace("enabled = true", "enabled = false"))
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True) as process:
        while not Path("started").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        try:
            assert process.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("job", "options", "reason"),
    [
        ({"training": {"round": 1}}, {}, "did you mean `rounds`"),
        ({"config": {"x": object()}}, {}, "only finite numbers"),
        (7, {}, "a dict or the path"),
        ("nowhere.toml", {}, "cannot read nowhere.toml"),
        (HOSPITALS, {}, "built-in model"),
        ({}, {"clients": None}, "`clients` must be"),
        ({}, {"workers": 0}, "`workers` must be"),
        ({}, {"executor": "dask"}, '"ray" or None'),
        ({}, {"initial": None}, "model.initial"),
        ({}, {"initial": [np.ones(1)]}, "dict of NumPy arrays"),
        ({}, {"buffers": ["v"]}, "matches no tensor"),
    ],
)
def test_mistakes_are_named(job, options, reason):
    with pytest.raises(fedra.Error, match=reason):
        fedra.simulate(job, lambda index: Returns(w(1)), **{"clients": 2, "initial": w(0)} | options)


def test_a_report_does_not_claim_that_a_trainer_held_data_out():
    class Tested(Returns):
        def evaluate(self, weights, context):
            return 5, {"loss": 1.0}

    run = federate([Tested(w(1))] * 3, w(0))
    assert "On the 15 examples that the trainers evaluate with" in (run.folder / "report.html").read_text("utf-8")


def test_an_error_has_a_kind(tmp_path):
    class Broken:
        def fit(self, weights, context):
            raise ValueError("no")

    def kind_of(job):
        with pytest.raises(fedra.Error) as raised:
            fedra.simulate(job, lambda index: Broken(), clients=2, initial={"w": np.zeros(1)}, out=tmp_path / "run")
        return raised.value.kind

    assert kind_of({"training": {"rounds": -1}}) == "invalid_settings"
    assert kind_of({"training": {"rounds": 1}}) == "run_failed"
    assert fedra.Error("made by a user").kind == "other"


def test_a_study_gives_its_tables_as_rows(desk):
    (desk / "all.csv").write_text("x,y\n" + "".join(f"{x},{3 + 2 * x + (-1) ** (x // 2 + x)}\n" for x in range(40)))
    analysis = [{"name": "line", "kind": "glm", "formula": "y ~ x"}]
    run = fedra.simulate({"analysis": analysis, "simulation": {"data": "all.csv", "partition": {"clients": 3}}})
    assert {row["term"]: row["estimate"] for row in run.results["line"]} == pytest.approx({"(Intercept)": 3, "x": 2})
    assert run.summary["analyses"]["line"]["rows"] == 40
