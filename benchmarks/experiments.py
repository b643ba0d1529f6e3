"""The learning experiments in docs/algorithms.md, each printed as a Markdown table."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from workloads import FEDRA

JOB = Path(__file__).parents[1] / "examples/mnist/fedavg.toml"
PARTITIONS = ["{kind=iid,clients=100}", "{kind=shards,clients=100}"]
# Three rates to a decade, as in the paper.
RATES = [0.01, 0.0215, 0.0464, 0.1, 0.215, 0.464, 1.0]


class Row(NamedTuple):
    """A row of McMahan et al. 2017. Each pair is for IID clients, and for clients with two shards of digits."""

    epochs: int
    batch: int | str
    paper: tuple[int, int]
    rates: tuple[float, float]


PAPER = {
    "2nn": [
        Row(1, "full", (1468, 1817), (0.464, 0.464)),
        Row(1, 50, (144, 1183), (0.464, 0.215)),
        Row(1, 10, (92, 831), (0.215, 0.1)),
        Row(10, 10, (34, 497), (0.215, 0.1)),
        Row(20, 10, (32, 738), (0.215, 0.1)),
    ],
    "cnn": [
        Row(1, "full", (626, 483), (0.215, 0.1)),
        Row(1, 50, (65, 600), (0.215, 0.1)),
        Row(1, 10, (34, 350), (0.215, 0.1)),
        Row(5, 10, (20, 229), (0.1, 0.1)),
        Row(20, 10, (18, 173), (0.1, 0.1)),
    ],
}
ALGORITHMS = {
    "FedAvg": [],
    "FedSGD, rate 0.3": ["training.algorithm=fedsgd", "training.batch_size=", "training.learning_rate=0.3"],
    "FedProx, μ = 0.1": ["training.algorithm=fedprox", "training.proximal_mu=0.1"],
    "SCAFFOLD": ["training.algorithm=scaffold"],
    "FedNova": ["training.algorithm=fednova"],
    "Server momentum, rate 0.3": ["aggregation={optimizer=momentum,learning_rate=0.3}"],
    "Server Adam, rate 0.01": ["aggregation={optimizer=adam,learning_rate=0.01}"],
    "Server Yogi, rate 0.01": ["aggregation={optimizer=yogi,learning_rate=0.01}"],
    "Server Adagrad, rate 0.03": ["aggregation={optimizer=adagrad,learning_rate=0.03}"],
    "FedAvg, diverse cohorts": ["federation.sampling=diverse"],
}
RULES = {
    "Mean": "{}",
    "Mean, `max_norm = 1`": "{max_norm=1}",
    "Median": "{rule=median}",
    "Trimmed mean, `trim = 0.3`": "{rule=trimmed-mean,trim=0.3}",
    "Krum, `byzantine = 6`": "{rule=krum,byzantine=6}",
    "Multi-Krum, `byzantine = 6`": "{rule=multi-krum,byzantine=6}",
}
ATTACKS = {
    "None": "{fraction=0}",
    "Sign flip × 10": "{kind=sign-flip,scale=10}",
    "Label flip": "{kind=label-flip}",
    "Noise of deviation 1": "{kind=noise}",
    "A little is enough, 1.5": "{kind=little-is-enough,scale=1.5}",
}


def accuracies(options: argparse.Namespace, *settings: str) -> list[float]:
    """Of each round that was evaluated. A run that diverges has none."""
    with tempfile.TemporaryDirectory() as run:
        command: list[Any] = [options.fedra, "simulate", JOB, "--out", run]
        command += [f"--set={setting}" for setting in (f"simulation.data='{options.folder.resolve()}'", *settings)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode and "diverged" in done.stderr:
            return []
        if done.returncode:
            raise SystemExit(done.stderr)
        rounds = map(json.loads, Path(run, "rounds.jsonl").read_text().splitlines())
        return [record["metrics"]["accuracy"] for record in rounds if "metrics" in record]


def show(*cells: object, is_header: bool = False) -> None:
    print("| " + " | ".join(map(str, cells)) + " |" + is_header * ("\n" + "|---" * len(cells) + "|"), flush=True)


def rounds_to_target(options: argparse.Namespace, row: Row, side: int) -> str:
    target, model = {"2nn": (0.97, "{kind=mlp,hidden=[200,200]}"), "cnn": (0.99, "{kind=cnn}")}[options.model]
    usual = RATES.index(row.rates[side])
    best: tuple[int, float] | None = None
    for rate in [RATES[usual], RATES[usual - 1], RATES[usual + 1]][: 3 if options.tune else 1]:
        training = f"epochs={row.epochs},batch_size={row.batch},learning_rate={rate},clients_per_round=10"
        curve = accuracies(
            options,
            f"model={model}",
            f"training={{{training},rounds={best[0] - 1 if best else 2 * row.paper[side]}}}",
            f"simulation.partition={PARTITIONS[side]}",
            f"evaluation.stop_at.accuracy={target}",
        )
        if curve and curve[-1] >= target:
            best = len(curve), rate
    return f"{best[0]} at rate {best[1]}" if best else f"over {2 * row.paper[side]}"


def paper(options: argparse.Namespace) -> None:
    show("E", "B", "IID", "Paper", "Two shards", "Paper", is_header=True)
    for row in PAPER[options.model]:
        if options.epochs is None or row.epochs in options.epochs:
            ours = [rounds_to_target(options, row, side) for side in (0, 1)]
            show(row.epochs, row.batch, ours[0], row.paper[0], ours[1], row.paper[1])


def skew(options: argparse.Namespace) -> None:
    show("Algorithm", "Rounds 11 to 20", "Rounds 51 to 60", "The three seeds", is_header=True)
    job = [
        "training.rounds=60",
        "training.learning_rate=0.05",
        "simulation.partition={kind=dirichlet,alpha=0.1,clients=100}",
    ]
    for name, settings in ALGORITHMS.items():
        curves = [accuracies(options, *job, f"seed={seed}", *settings) or [0.0] * 60 for seed in (1, 2, 3)]
        early, late = ([statistics.mean(curve[start : start + 10]) for curve in curves] for start in (10, 50))
        show(
            name, f"{statistics.mean(early):.1%}", f"{statistics.mean(late):.1%}", f"{min(late):.1%} to {max(late):.1%}"
        )


def attacks(options: argparse.Namespace) -> None:
    show("Rule", *ATTACKS, is_header=True)
    job = ["training.rounds=30", "training.clients_per_round=20", "evaluation.every=30"]
    for name, rule in RULES.items():
        runs = [accuracies(options, *job, f"aggregation={rule}", f"simulation.attack={it}") for it in ATTACKS.values()]
        show(name, *(f"{curve[-1]:.1%}" if curve else "diverges" for curve in runs))


def main() -> None:
    experiments = {"paper": paper, "skew": skew, "attacks": attacks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("folder", type=Path, help="MNIST's four IDX files")
    parser.add_argument("--fedra", type=Path, default=FEDRA, help="the command to run")
    parser.add_argument("--model", choices=PAPER, default="2nn", help="for the paper's table")
    parser.add_argument("--epochs", type=int, nargs="+", help="only the paper's rows with these E")
    parser.add_argument("--tune", action="store_true", help="also try the learning rate on either side")
    options = parser.parse_args()
    experiments[options.experiment](options)


if __name__ == "__main__":
    main()
