"""Times Fedra's simulator beside plain PyTorch on MNIST, and on a table of growing size (Linux)."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from workloads import BATCH, FEDRA, RATE, WORKLOADS


class Timing(NamedTuple):
    rounds: list[float]
    first_round_done: float
    total: float
    peak_mib: int


def simulate(job: str) -> Timing:
    with tempfile.TemporaryDirectory() as scratch:
        path, log = Path(scratch, "job.toml"), Path(scratch, "run/rounds.jsonl")
        path.write_text(job)
        began = time.perf_counter()
        command: list[str | Path] = [FEDRA, "simulate", path, "--out", log.parent, "--threads", "2"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert process.stderr
        first_line = process.stderr.readline()  # Progress is printed as the first round ends.
        first_round_done = time.perf_counter() - began
        rest = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(first_line + rest)
        rounds = [json.loads(line)["seconds"] for line in log.read_text().splitlines()]
        return Timing(rounds, first_round_done, time.perf_counter() - began, usage.ru_maxrss // 1024)


def compare(folder: Path, name: str) -> None:
    kind, clients, cohort, rounds = WORKLOADS[name]
    ours = simulate(f"""
        data.format = "idx"
        model = {{ kind = "{kind}" {", hidden = [200, 200]" if kind == "mlp" else ""} }}
        training = {{ rounds = {rounds}, clients_per_round = {cohort}, batch_size = {BATCH}, learning_rate = {RATE} }}
        simulation = {{ data = {json.dumps(str(folder.resolve()))}, partition.clients = {clients} }}
    """)
    baseline = Path(__file__).with_name("torch_baseline.py")
    theirs = json.loads(subprocess.check_output([sys.executable, baseline, folder, name]))
    fedra, torch = statistics.median(ours.rounds[1:]), statistics.median(theirs["seconds"][1:])
    print(
        f"{name}: {fedra:.3f} s a round, PyTorch {torch:.3f} s ({torch / fedra:.1f} times); "
        f"first round done at {ours.first_round_done:.2f} s; {ours.peak_mib} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="MNIST or Fashion-MNIST, as four gzipped IDX files")
    folder = parser.parse_args().folder
    for name in WORKLOADS:
        compare(folder, name)


if __name__ == "__main__":
    main()
