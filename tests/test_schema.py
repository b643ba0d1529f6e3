"""The published schema, under a real validator."""

import json
from pathlib import Path

import pytest
import tomllib
from jsonschema import Draft7Validator

ROOT = Path(__file__).resolve().parents[1]
SCHEMA = json.loads((ROOT / "docs/job.schema.json").read_text())


def test_the_examples_and_a_job_with_its_defaults_fit(fedra, hospitals):
    Draft7Validator.check_schema(SCHEMA)
    fedra("simulate", "private.toml", "--set=training.rounds=1", "--set=compression.bits=16", "--out", "run")
    jobs = [*ROOT.glob("examples/*/*.toml"), hospitals / "run/job.toml"]
    assert len(jobs) > 5
    for job in jobs:
        Draft7Validator(SCHEMA).validate(tomllib.loads(job.read_text()))


@pytest.mark.parametrize(
    "mistake", ["training.round = 3", "training.batch_size = 'all'", "model.kind = 'tree'", "seed = -1"]
)
def test_a_mistake_does_not(mistake):
    assert not Draft7Validator(SCHEMA).is_valid(tomllib.loads(mistake))
