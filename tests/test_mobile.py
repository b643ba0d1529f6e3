"""The Kotlin bindings on the JVM, as a real device of a real coordinator."""

import csv
import io
import json
import time

import numpy as np
import pytest
from safetensors.numpy import save_file

from conftest import HOSPITALS, MOBILE, invite


def test_the_worker_is_stopped_and_restarted_in_a_masked_run(java, start, binary, fedra, hospitals):
    serve, invitations = invite(fedra, *HOSPITALS)
    coordinator = start(binary, *serve, "--set", "secure_aggregation.cohort=fixed")
    for name, invitation in zip(HOSPITALS[:3], invitations, strict=False):
        start(binary, "join", invitation, "--home", name, "--data", f"{name}.csv")
    phone = [*java, "MainKt", "phone", "switzerland.csv"]
    first = start(*phone, FEDRA_INVITATION=invitations[3])
    assert any("Trained(round=5)" in line for line in first.stdout)
    assert first.communicate("stop\n", timeout=60)[0].endswith("RETRY\n")
    output = start(*phone, FEDRA_INVITATION=invitations[3]).communicate(timeout=120)[0]
    assert "SUCCESS" in output and "Scored(" in output and coordinator.wait(60) == 0

    fedra("verify", "run", "--home", "phone")
    summary = json.loads((hospitals / "run/summary.json").read_text())
    assert summary["metrics"]["auc"] > 0.88 and not summary.get("missed")
    expected = list(csv.DictReader(io.StringIO(fedra("predict", "run", "--data", "switzerland.csv"))))
    said = [float(line.split("value=")[1].rstrip(")")) for line in output.splitlines()[-3:]]
    assert said == pytest.approx([float(row["probability"]) for row in expected[:3]], abs=1e-5)


def test_an_app_with_its_own_trainer(java, start, binary, fedra, tmp_path):
    save_file({"w": np.zeros(1, np.float32)}, tmp_path / "w.safetensors")
    (tmp_path / "job.toml").write_text(
        "model = { kind = 'external', initial = 'w.safetensors' }\n"
        "training.rounds = 4\nfederation.require = ['charging']"
    )
    serve, [invitation] = invite(fedra, "phone")
    start(binary, *serve)
    app = start(*java, "OwnTrainerKt", "phone", invitation)
    assert "withdrawn\n" in app.stdout
    deadline = time.monotonic() + 30
    while "its owner has withdrawn it" not in fedra("status", "--home", "home"):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert app.communicate("go on\n", timeout=120)[0].endswith("done\n")
    assert "func trainWith(" in (MOBILE / "Fedra.swift").read_text()
