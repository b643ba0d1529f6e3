"""Released sites with this coordinator, the reverse, and an upgrade in the middle of a run."""

import json
import math
import socket
import time

import pytest

from conftest import job_arguments
from differences import without_untrained
from modes import DEPLOYED, DEPLOYED_AT_RANDOM, PERSONAL

SITES = ["cleveland", "hungary", "long-beach", "switzerland"]


class Federation:
    def __init__(self, founder, mode):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.invitations = founder.ok("invite", *SITES, "--home", "home", "--url", self.address).split()
        self.folder, self.job, self.processes = founder.folder, job_arguments(mode), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def start(self, coordinator, sites):
        self.processes = [
            coordinator.start("serve", *self.job, "--home", "home", "--out", "run", "--listen", self.address)
        ]
        for build, name, invitation in zip(sites, SITES, self.invitations, strict=True):
            if build is None:
                continue
            self.processes.append(
                build.start("join", invitation, "--home", name, "--data", f"{name}.csv", "--out", f"run-{name}")
            )

    def wait_for_rounds(self, rounds):
        log = self.folder / "run/rounds.jsonl"
        while not (log.exists() and log.read_text().count("\n") >= rounds):
            assert self.processes[0].poll() is None, (self.folder / "stderr").read_text()
            time.sleep(0.001)

    def finish(self, *verifiers):
        for process in self.processes:
            assert process.wait(timeout=120) == 0, (self.folder / "stderr").read_text()
        for build in verifiers:
            build.ok("verify", "run", *(f"run-{name}" for name in SITES), "--home", SITES[0])
        rounds = [json.loads(line) for line in (self.folder / "run/rounds.jsonl").read_text().splitlines()]
        assert rounds and not any(line.get("rejected") for line in rounds)
        return without_untrained((self.folder / "run/model.safetensors").read_bytes())


def simulated(build, mode):
    build.ok("simulate", *job_arguments(mode), "--out", "simulated")
    return without_untrained((build.folder / "simulated/model.safetensors").read_bytes())


@pytest.mark.parametrize("mode", DEPLOYED + DEPLOYED_AT_RANDOM)
@pytest.mark.parametrize("mix", ["released sites", "released coordinator", "some of each"])
def test_builds_federate(old, new, mode, mix):
    coordinator, *sites = {
        "released sites": [new, old, old, old, old],
        "released coordinator": [old, new, new, new, new],
        "some of each": [new, old, new, old, new],
    }[mix]
    with Federation(coordinator, mode) as federation:
        federation.start(coordinator, sites)
        model = federation.finish(old, new)
    assert mode not in DEPLOYED or model == simulated(old, mode)


@pytest.mark.parametrize("mode", [it for it in DEPLOYED + DEPLOYED_AT_RANDOM if "early_stopping" not in it])
def test_everyone_upgrades_in_the_middle_of_a_run(old, new, desk, mode):
    longer = f"{mode} training.rounds=40"
    with Federation(old, longer) as federation:
        federation.start(old, [old] * 4)
        federation.wait_for_rounds(3)
    assert not (desk / "run/summary.json").exists()
    with federation:
        federation.start(new, [new] * 4)
        model = federation.finish(old, new)
    assert mode not in DEPLOYED or model == simulated(old, longer)


def test_sites_that_upgrade_after_the_best_round_keep_their_last_personal_tensors(old, new, desk):
    mode = f"table {PERSONAL} training.learning_rate=0.3 training.rounds=150 evaluation.early_stopping.patience=150"
    with Federation(new, mode) as federation:
        federation.start(new, [old] * 4)
        federation.wait_for_rounds(60)
    with federation:
        federation.start(new, [new] * 4)
        federation.finish(old, new)
    kept = json.loads((desk / "run/summary.json").read_text())["kept_round"]
    assert (desk / "stderr").read_text().count(f"no personal tensors of the kept round {kept},") == 4
    assert json.loads((desk / "run-cleveland/summary.json").read_text())["own_metrics"]["auc"] > 0.7


def test_a_released_site_is_shown_and_charged_what_a_secret_sample_spends(old, new, desk):
    mode = "declared privacy.noise_multiplier=2 training.clients_per_round=1 federation.min_clients=1"
    with Federation(new, mode) as federation:
        federation.start(new, [old, None, None, None])
        assert [process.wait(timeout=120) for process in federation.processes] == [0, 0]
    spent = json.loads((desk / "run/summary.json").read_text())["privacy"]["epsilon"]
    assert json.loads((desk / "run-cleveland/summary.json").read_text())["epsilon"] == pytest.approx(spent)
    assert f"with ε = {math.ceil(spent * 1000) / 1000} and" in (desk / "stderr").read_text()


@pytest.mark.parametrize("mode", ["job", "private", DEPLOYED_AT_RANDOM[7]])
def test_a_finished_run_is_offered_again_unchanged(old, new, mode):
    with Federation(old, mode) as federation:
        federation.start(old, [old] * 4)
        model = federation.finish()
    new.ok("serve", *federation.job, "--home", "home", "--out", "run", "--listen", federation.address)
    assert federation.finish(old, new) == model


def test_the_operator_is_told_which_site_is_too_old_for_a_job(old, new):
    with Federation(new, "job") as federation:
        federation.job += ["--set", "training.schedule=cosine"]
        federation.start(new, [old, new, new, new])
        assert federation.processes[1].wait(timeout=60) == 1
        deadline = time.monotonic() + 60
        while "must upgrade" not in (status := new.ok("status", "--home", "home")) and time.monotonic() < deadline:
            time.sleep(0.2)
        assert "cleveland declined: its Fedra 0.1.0 lacks `training.schedule`" in status
        assert new.ok("members", "--home", "home").splitlines()[1].endswith("0.1.0")
