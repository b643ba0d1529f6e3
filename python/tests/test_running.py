"""A run's life: resuming, extending, checkpoints, schedules, hooks and what stops it."""

import json
import logging
import math
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from clients import SECURE, Regression, Returns, assert_same, federate, w

import fedra


class Notes:
    def __init__(self, note):
        self.note = note

    def fit(self, weights, context):
        self.note(context)
        return weights, 1, {}


def job(rounds, **tables):
    return {"training": {"rounds": rounds, "learning_rate": 0.02}, "aggregation": {"optimizer": "adam"}, **tables}


def rates(training, **options):
    seen = []
    federate([Notes(lambda context: seen.append(context.learning_rate))], w(0), {"training": training}, **options)
    return seen


def test_schedules_follow_their_formulas():
    peak = {"rounds": 6, "learning_rate": 3, "warmup": 2}
    half = 1.5 * math.sqrt(0.5)
    assert rates(peak) == [1, 2, 3, 3, 3, 3]
    assert rates(peak | {"schedule": "linear"}) == [1, 2, 3, 2.25, 1.5, 0.75]
    assert rates(peak | {"schedule": "cosine"}) == pytest.approx([1, 2, 3, 1.5 + half, 1.5, 1.5 - half])
    assert rates({"rounds": 3, "schedule": [0.3, 0.2, 0.4]}) == [0.3, 0.2, 0.4]
    assert rates({"rounds": 2}, configure=lambda number: {"learning_rate": number / 8}) == [0.125, 0.25]
    with pytest.raises(fedra.Error, match="2 rates for 3 rounds"):
        rates({"rounds": 3, "schedule": [0.3, 0.2]})


def test_a_mistake_in_a_dict_names_its_key_and_no_line():
    with pytest.raises(fedra.Error) as failure:
        rates({"rounds": 3, "momentum": 2})
    assert str(failure.value).startswith("the job: `training.momentum` is out of range") and "|" not in str(
        failure.value
    )


@pytest.mark.parametrize("workers", [1, 2])
def test_each_site_gets_its_own_config_on_top(workers):
    class Tells:
        def fit(self, weights, context):
            return weights, 1, {context.name: fedra.Sum([context.config["a"]["x"], context.config["a"]["y"]])}

    tables = {"config": {"a": {"x": 1, "y": 2}}, "sites": {"client-1": {"config": {"a": {"y": 7}}}}}
    told = federate([Tells()] * 4, w(0), job(1, **tables), workers=workers).rounds[0]["train_metrics"]
    assert [told[f"client-{index}"].tolist() for index in range(3)] == [[1, 2], [1, 7], [1, 2]]
    with pytest.raises(fedra.Error, match="`client-1`, which is not one of the sites"):
        federate([Tells()], w(0), job(1, **tables))


def test_hooks_can_have_the_round_and_the_weights_and_checkpoints_are_kept():
    class Adds:
        def fit(self, weights, context):
            return w(weights["w"][0] + 1), 1, {}

    seen = []

    def note(hook, number, weights, result=None):
        seen.append((hook, number, weights["w"][0]))
        return result

    run = federate(
        [Adds()],
        w(0),
        {"training": {"rounds": 7}, "checkpoints": {"every": 2, "keep": 2}},
        configure=lambda number, weights: note("configure", number, weights, {}),
        aggregate=lambda updates, counts, *, round, weights: note("aggregate", round, weights, updates[0]),
        evaluate=lambda weights, round: note("evaluate", round, weights, {}),
        on_round=lambda record, weights, round=-1: note("on_round", record["round"] * -round, weights),
    )
    assert seen[4:8] == [("configure", 2, 1), ("aggregate", 2, 1), ("evaluate", 2, 2), ("on_round", 2, 2)]
    files = (run.folder / "checkpoints").iterdir()
    kept = {path.name: np.frombuffer(path.read_bytes()[-4:], np.float32)[0] for path in files}
    assert kept == {"round-4.safetensors": 4, "round-6.safetensors": 6}


class FailsOnce:
    def __init__(self, number):
        self.number, self.seen = number, []

    def __call__(self, record):
        if record["round"] == self.number:
            self.number = None
            raise ValueError("the tracker is down")
        self.seen.append(record["round"])


@pytest.mark.parametrize("number", [2, 4])
def test_no_round_is_lost_to_a_hook_that_raises(number):
    options = {"on_round": (hook := FailsOnce(number)), "out": "run"}
    with pytest.raises(fedra.Error, match="the tracker is down"):
        federate([Returns(w(1))], w(0), job(4), **options)
    federate([Returns(w(1))], w(0), job(4), resume=True, **options)
    assert hook.seen == [1, 2, 3, 4]


def join_all(pool, invitations, run, **options):
    return [
        pool.submit(fedra.join, text, Regression(index), home=f"site{index}", out=f"{run}{index}", **options)
        for index, text in enumerate(invitations)
    ]


@pytest.mark.parametrize("out", ["run", None])
def test_a_script_with_unseeded_weights_resumes(federation, out, caplog):
    (address, invitations), hook = federation, FailsOnce(2)
    other = Regression.initial | {"w": np.ones(300, np.float32)}
    options = {"home": "home", "listen": address, "out": out, "on_round": hook}
    with ThreadPoolExecutor() as pool:
        sites = join_all(pool, invitations, "own")
        with pytest.raises(fedra.Error, match="the tracker is down"):
            fedra.serve(job(4), initial=Regression.initial, **options)
        run = fedra.serve(job(4), initial=other, **options)
        assert all(site.result().summary["rounds"] == 4 for site in sites)
    assert hook.seen == [1, 2, 3, 4] and "goes on after round 2" in caplog.text
    assert_same(run.weights, fedra.simulate(job(4), Regression, clients=3, initial=Regression.initial).weights)
    with pytest.raises(fedra.Error, match="other initial weights"):
        fedra.serve(job(4), initial=other, **options | {"out": run.folder})


@pytest.mark.parametrize("extra", [{}, SECURE])
def test_an_extended_run_equals_a_longer_one_simulated_and_deployed(federation, command, extra):
    (address, invitations), start = federation, {"initial": Regression.initial}
    whole = fedra.simulate(job(7, **extra), Regression, clients=3, **start)
    simulated = served = None
    for rounds in 2, 5, 7:
        simulated = fedra.simulate(job(rounds, **extra), Regression, clients=3, extend=simulated, **start)
        with ThreadPoolExecutor() as pool:
            sites = join_all(pool, invitations, f"own{rounds}-")
            served = fedra.serve(job(rounds, **extra), home="home", listen=address, extend=served, **start)
            assert all(site.result().summary["rounds"] == rounds for site in sites)
    for run in simulated, served:
        assert_same(run.weights, whole.weights)
        assert [record["round"] for record in run.rounds] == list(range(1, 8))
    command("verify", served.folder, "--home", "site0")
    command("verify", "own7-1")
    log = served.folder / "rounds.jsonl"
    log.write_text(log.read_text().replace('"reported":3', '"reported":2', 1))
    with pytest.raises(AssertionError, match="round 1 was edited"):
        command("verify", served.folder)
    for changed, reason in [(job(7, **extra), "has done 7"), (job(9, seed=4, **extra), "seed = 4")]:
        with pytest.raises(fedra.Error, match=reason):
            fedra.simulate(changed, Regression, clients=3, extend=simulated)


def test_an_extension_is_a_new_job_and_is_charged_in_full(federation, command):
    class Still:
        def fit(self, weights, context):
            return weights, 1, {}

    (address, invitations), run = federation, None
    for rounds in 2, 5:
        private = {"training": {"rounds": rounds}, "privacy": {"noise": "local", "epsilon": 1}}
        with ThreadPoolExecutor() as pool:
            sites = [pool.submit(fedra.join, text, Still(), home=f"site{i}") for i, text in enumerate(invitations)]
            run = fedra.serve(private, home="home", listen=address, initial=w(0), extend=run)
            assert all(site.result().summary["epsilon"] == pytest.approx(1, abs=1e-3) for site in sites)
    guarantee = run.summary["privacy"]
    assert (guarantee["epsilon"], guarantee["delta"]) == (pytest.approx(2, abs=1e-3), 2e-5)
    assert "with ε = 2 and δ = 2e-5" in guarantee["statement"] and "took 1 of that" in guarantee["statement"]
    assert "2 private run(s): ε = 2," in command("status", "--home", "site0")


def test_a_dry_run_needs_no_data_and_its_hash_pins_the_job(federation, command):
    address, invitations = federation
    with ThreadPoolExecutor() as pool:
        served = pool.submit(fedra.serve, job(2), home="home", listen=address, initial=Regression.initial)
        shown = json.loads(command("join", invitations[0], "--home", "site0", "--dry-run", "--json"))
        assert 'kind = "external"' in shown["job"]
        Path("site0/policy.toml").write_text("max_epsilon = 1")
        with pytest.raises(AssertionError, match="no differential privacy"):
            command("join", "--home", "site0", "--dry-run")
        Path("site0/policy.toml").unlink()
        assert all(site.result().weights for site in join_all(pool, invitations, "own", job=shown["hash"]))
        served.result()
    with pytest.raises(fedra.Error) as failure:
        fedra.join(None, Regression(0), home="site0", patience=0.2)
    assert failure.value.kind == "connection"


def test_a_loop_that_stays_gets_job_after_job_and_tells_their_runs_apart(federation):
    def loop(index):
        Path(f"site{index}").mkdir()
        Path(f"site{index}/policy.toml").write_text("")
        runs, finals = [], 0
        for task in fedra.connect(federation[1][index], home=f"site{index}", stay=True):
            if task.kind == "fit":
                runs.append(task.context.run_id)
                task.reply(task.weights, 1, {})
            if (finals := finals + (task.kind == "final")) == 2:
                return runs

    with ThreadPoolExecutor() as pool:
        loops = [pool.submit(loop, index) for index in range(3)]
        for _ in range(2):
            fedra.serve(job(2), home="home", listen=federation[0], initial=w(0))
        first, again, second, last = loops[0].result()
    assert first == again != second == last


@pytest.mark.parametrize("workers", [1, 2])
def test_a_clients_first_exception_can_stop_the_run(workers):
    seen = []
    clients = [Notes(seen.append), Notes(lambda _: 1 // 0), Notes(seen.append), Notes(seen.append)]
    with pytest.raises(fedra.Error, match=r"(?s)^client-1 raised.*1 // 0"):
        federate(clients, w(0), job(3), workers=workers, on_error="raise")
    assert len(seen) == (workers == 1)


def test_the_dashboard_shows_a_python_run(caplog):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    pages = []
    with caplog.at_level(logging.INFO):
        fetch = lambda _: pages.append(urllib.request.urlopen(f"http://{address}").read())  # noqa: E731
        federate([Returns(w(1))], w(0), dashboard=address, on_round=fetch)
    assert b"<html" in pages[0] and address in caplog.text
    with pytest.raises(fedra.Error, match="loopback"):
        federate([Returns(w(1))], w(0), dashboard="0.0.0.0:7444")


def test_a_rate_in_config_is_refused_before_a_record_level_job_spends_anything():
    private = job(2, privacy={"unit": "record", "epsilon": 1})
    with pytest.raises(fedra.Error, match="`sites.client-0.config.learning_rate` has no effect"):
        federate([Returns(w(1))], w(0), private | {"sites": {"client-0": {"config": {"learning_rate": 1}}}})
    with pytest.raises(fedra.Error, match="from `configure` would go unused"):
        federate([Returns(w(1))], w(0), private, configure=lambda _: {"learning_rate": 1})


def test_a_stopping_rule_says_which_of_two_metrics_of_one_name_it_watches():
    class Scored:
        def fit(self, weights, context):
            return weights, 1, {}

        def evaluate(self, weights, context):
            return 1, {"accuracy": 0.5}

    job = {"training": {"rounds": 2}, "evaluation": {"stop_at": {"accuracy": 0.9}}}
    run = federate([Scored()], w(0), job, evaluate=lambda weights: {"accuracy": 0.99})
    assert run.summary["rounds"] == 2 and "watches the clients' `accuracy`" in str(run.summary["warnings"])
