"""The MNIST workloads that Fedra and its PyTorch baseline both run."""

from pathlib import Path
from typing import NamedTuple

FEDRA = Path(__file__).resolve().parents[1] / "target/release/fedra"
BATCH = 10
RATE = 0.1


class Workload(NamedTuple):
    kind: str
    clients: int
    cohort: int
    rounds: int


WORKLOADS = {
    "2nn": Workload("mlp", clients=100, cohort=10, rounds=30),
    "many": Workload("linear", clients=10_000, cohort=1000, rounds=20),
    "cnn": Workload("cnn", clients=100, cohort=10, rounds=3),
}
