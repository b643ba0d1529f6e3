"""Times Fedra's privacy accountant beside dp-accounting (`pip install dp-accounting==0.6.0`) on the reference cases."""

import importlib
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

REPEATS = 5


class Case(NamedTuple):
    sampling_rate: float
    noise_multiplier: float
    steps: int
    delta: float
    epsilon: float
    seconds: float


def fedra_cases() -> list[Case]:
    command = ["cargo", "bench", "--quiet", "-p", "fedra-privacy", "--bench", "accountant"]
    lines = subprocess.check_output(command, cwd=Path(__file__).parent, text=True).splitlines()
    return [Case(**json.loads(line)) for line in lines]


def with_peer(case: Case) -> Case:
    """The same case, with dp-accounting's epsilon and time at its default grid of 1e-4."""
    peer = importlib.import_module("dp_accounting")
    began = time.perf_counter()
    event = peer.GaussianDpEvent(case.noise_multiplier)
    if case.sampling_rate < 1:
        event = peer.PoissonSampledDpEvent(case.sampling_rate, event)
    epsilon = peer.pld.PLDAccountant().compose(event, case.steps).get_epsilon(case.delta)
    return case._replace(epsilon=epsilon, seconds=time.perf_counter() - began)


def main() -> None:
    print("| q | z | Steps | δ | Fedra ε | dp-accounting ε | Fedra ms | dp-accounting ms | Times faster |")
    print("|---" * 9 + "|")
    slower = 0
    for ours in fedra_cases():
        theirs = min((with_peer(ours) for _ in range(REPEATS)), key=lambda case: case.seconds)
        slower += ours.seconds >= theirs.seconds
        print(
            f"| {ours.sampling_rate:.3g} | {ours.noise_multiplier:g} | {ours.steps} | {ours.delta:g} "
            f"| {ours.epsilon:.5f} | {theirs.epsilon:.5f} | {ours.seconds * 1e3:.2f} | {theirs.seconds * 1e3:.0f} "
            f"| {theirs.seconds / ours.seconds:.1f} |",
            flush=True,
        )
    if slower:
        sys.exit(f"Fedra was slower in {slower} cases")


if __name__ == "__main__":
    main()
