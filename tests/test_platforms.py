"""An x86 Linux coordinator with an Arm site, a Windows site and the Kotlin device.

$FEDRA_ARM and $FEDRA_WINDOWS are the commands that run those builds, such as `wine /builds/fedra.exe`.
"""

import csv
import json
import os
import shlex

import pytest

from conftest import HOSPITALS, invite

FOREIGN = [shlex.split(os.environ.get(name, "")) for name in ["FEDRA_ARM", "FEDRA_WINDOWS"]]
pytestmark = pytest.mark.skipif(not all(FOREIGN), reason="needs builds for Arm and Windows")


@pytest.fixture
def federate(start, binary, fedra, hospitals):
    """Runs `job.toml` into the folder `run`, with the last hospital on the device if there is one."""

    def federate(*arguments, device=None):
        serve, invitations = invite(fedra, *HOSPITALS)
        parties = [start(binary, *serve, *arguments)]
        for command, name, invitation in zip([*FOREIGN, [binary], [binary]], HOSPITALS, invitations, strict=True):
            if device and name == HOSPITALS[-1]:
                parties.append(start(*device, "MainKt", name, f"{name}.csv", FEDRA_INVITATION=invitation))
            else:
                parties.append(start(*command, "join", invitation, "--home", name, "--data", f"{name}.csv"))
        assert [party.wait(600) for party in parties] == [0] * 5
        for name in HOSPITALS:
            fedra("verify", "run", "--home", name)
        summary = json.loads((hospitals / "run/summary.json").read_text())
        assert not summary.get("missed")
        return summary

    return federate


def test_masked_training(federate, java):
    summary = federate(device=java)
    assert summary["rounds"] == 50 and summary["metrics"]["auc"] > 0.88


def test_the_trees_are_those_of_x86(federate, fedra, hospitals):
    job = hospitals / "job.toml"
    job.write_text(job.read_text().replace('"linear"', '"trees"').replace("batch_size = 16\n", ""))
    federate()
    fedra("simulate", "job.toml", "--out", "x86")
    assert (hospitals / "run/model.safetensors").read_bytes() == (hospitals / "x86/model.safetensors").read_bytes()


def test_a_study_agrees_with_x86_to_ten_digits(federate, fedra, hospitals):
    (hospitals / "study.toml").replace(hospitals / "job.toml")
    federate()
    fedra("simulate", "job.toml", "--out", "x86")
    for name in ["patients", "adjusted"]:
        mixed, x86 = (cells(hospitals / run / f"results/{name}.csv") for run in ["run", "x86"])
        assert len(x86) > 50
        assert mixed == [pytest.approx(cell, rel=1e-10, abs=0) if isinstance(cell, float) else cell for cell in x86]


def cells(path):
    def read(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [read(cell) for row in csv.reader(path.read_text().splitlines()) for cell in row]
