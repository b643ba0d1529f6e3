"""Both builds simulate the same job, and must leave the same model, log, summary and words."""

import itertools
import json
import re
import signal
import time

import pytest

from conftest import job_arguments, untimed
from differences import (
    as_released,
    chooses_who_noises_records,
    is_counted_with_noise,
    is_open_to_own_trainers,
    without_guarantee,
    without_promises,
    without_reach,
    without_refinement,
    without_untrained,
)
from modes import CENTRAL, FEATURES, SIMULATED


def simulate(build, mode, out, *flags):
    done = build.run("simulate", *job_arguments(mode), "--out", out, "--json", *flags)
    said = [line for line in as_released(done.stderr).splitlines() if not re.match(r"round \d+/|The run is in", line)]
    if done.returncode:
        return {"exit": done.returncode, "said": said}
    found = results(build.folder / out)
    if not mode.startswith(("images", "text")):
        found = without_refinement(found) | {"auc": found["summary"]["metrics"].get("auc", 0)}
    return {"job": found["job"]} if is_counted_with_noise(mode) else {"said": said, **found}


def results(run):
    return {
        "summary": without_guarantee(untimed((run / "summary.json").read_text())),
        "rounds": [untimed(line) for line in (run / "rounds.jsonl").read_text().splitlines()],
        "job": (run / "job.toml").read_text(),
        "model": without_untrained((run / "model.safetensors").read_bytes()),
    }


def assert_same(old, new, mode, *flags):
    now, then = simulate(new, mode, "new", *flags), simulate(old, mode, "old", *flags)
    assert now.pop("auc", 0) == pytest.approx(then.pop("auc", 0), abs=0.003)
    assert now == then
    then, now = (build.run("check", *job_arguments(mode)) for build in [old, new])
    assert now.returncode == then.returncode
    if then.returncode or not is_counted_with_noise(mode):
        assert without_promises(as_released(now.stdout)) == without_promises(then.stdout)
        assert as_released(now.stderr) == then.stderr
    return then.returncode == 0


@pytest.mark.parametrize("mode", SIMULATED)
def test_a_mode(old, new, mode):
    assert assert_same(old, new, mode, "--baselines"), "the release refuses this job"


@pytest.mark.parametrize("pair", list(itertools.combinations(FEATURES, 2)), ids=" ".join)
def test_two_features_run_alike_or_are_refused_alike(old, new, pair):
    mode = f"images {' '.join(pair)}"
    if chooses_who_noises_records(mode):
        assert old.run("check", *job_arguments(mode)).returncode == 1
    else:
        assert_same(old, new, mode)


@pytest.mark.parametrize("feature", [*FEATURES, ""])
def test_an_external_job_is_described_alike(old, new, feature):
    then, now = (build.run("check", *job_arguments(f"external {feature}")) for build in [old, new])
    if then.returncode and is_open_to_own_trainers(feature):
        assert now.returncode == 0, now.stderr
        return
    assert (without_promises(as_released(now.stdout)), now.stderr) == (without_promises(then.stdout), then.stderr)


@pytest.mark.parametrize(
    "feature", [it for it in FEATURES if not re.search("buffer|early_stopping|participations", it)]
)
def test_a_released_simulation_resumes(old, new, desk, feature):
    mode = f"images training.rounds=300 {feature}"
    process, log = old.start("simulate", *job_arguments(mode), "--out", "run"), desk / "run/rounds.jsonl"
    while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= 2):
        time.sleep(0.001)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    for build, out in [(new, "run"), (old, "unbroken")]:
        build.ok("simulate", *job_arguments(mode), "--out", out, "--resume")
    assert results(desk / "run")["model"] == results(desk / "unbroken")["model"]


@pytest.mark.parametrize("mode", ["table", "text", f"images {CENTRAL}"])
def test_an_audit_finds_the_same(old, new, mode):
    then, now = (
        json.loads(build.ok("audit", *job_arguments(mode), "--json", "--seconds", "300", "--out", out))
        for build, out in [(old, "old"), (new, "new")]
    )
    for verdict in without_reach(now)["verdicts"]:
        del verdict["is_hypothetical"]
    now["warnings"] = [warning for warning in now["warnings"] if as_released(f"warning: {warning}\n")]
    assert {key: now[key] for key in then} == then
