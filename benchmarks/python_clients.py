"""Times `fedra.simulate` with a PyTorch client on two worker processes, beside a plain loop with the same trainer."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch

import fedra
from torch_baseline import build, load, score, step_by_autograd
from workloads import BATCH, WORKLOADS

network_of = cache(build)


class Digits:
    def __init__(self, folder: Path, workload: str, index: int) -> None:
        self.images, self.labels = load(folder, "train")
        self.network = network_of(WORKLOADS[workload].kind)
        self.size = len(self.labels) // WORKLOADS[workload].clients
        self.first = index * self.size

    def fit(self, weights: fedra.Weights, context: fedra.Context) -> tuple[fedra.Weights, int, fedra.Metrics]:
        adopt(self.network, weights)
        rows = torch.randperm(self.size) + self.first
        for images, labels in zip(self.images[rows].split(BATCH), self.labels[rows].split(BATCH), strict=True):
            step_by_autograd(self.network, images, labels)
        return weights, self.size, {}


def adopt(network: torch.nn.Module, weights: fedra.Weights) -> None:
    """The network then trains the arrays themselves, without a copy."""
    for name, parameter in network.named_parameters():
        parameter.data = torch.from_numpy(weights[name])


def compare(folder: Path, name: str) -> None:
    kind, clients, cohort, rounds = WORKLOADS[name]
    torch.set_num_threads(1)  # A thread pool would not survive the fork.
    network = build(kind)

    def evaluate(weights: fedra.Weights) -> dict[str, float]:
        adopt(network, weights)
        torch.set_num_threads(2)  # The workers are idle now, and the plain loop does the same.
        return {"accuracy": score(network, folder, kind)}

    with tempfile.TemporaryDirectory() as scratch:
        run = fedra.simulate(
            {"training": {"rounds": rounds, "clients_per_round": cohort}},
            lambda index: Digits(folder, name, index),
            clients=clients,
            initial={key: tensor.numpy() for key, tensor in network.state_dict().items()},
            evaluate=evaluate,
            workers=2,
            out=Path(scratch, "run"),
        )
    command = [sys.executable, str(Path(__file__).with_name("torch_baseline.py")), str(folder), name, "--autograd"]
    plain = statistics.median(json.loads(subprocess.check_output(command))["seconds"][1:])
    ours = statistics.median(record["seconds"] for record in run.rounds[1:])
    print(f"{name}: {ours:.3f} s a round, the plain loop {plain:.3f} s; {run.summary['central_metrics']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MNIST or Fashion-MNIST, as four gzipped IDX files")
    folder = parser.parse_args().folder
    torch.set_num_threads(1)
    load(folder, "train")
    for name in "2nn", "many":
        compare(folder, name)


if __name__ == "__main__":
    main()
