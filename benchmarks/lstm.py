"""Times an SGD step of the Shakespeare LSTM beside PyTorch's, in processor time on one thread (Unix)."""

import argparse
import json
import os
import statistics
import subprocess
import time
from pathlib import Path

import torch
from torch import nn

SYMBOLS, EMBEDDING, WIDTH = 256, 8, 256
STEPS, RUNS = 20, 5
BATCHES = {"10 lines of 80": [80] * 10, "10 lines of verse": [52, 48, 46, 44, 43, 42, 40, 37, 24, 12]}


def build(profile: str) -> str:
    command = ["cargo", "build", "-p", "fedra-nn", "--bench", "lstm", "--profile", profile, "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(command, cwd=Path(__file__).parent).splitlines())
    return next(str(message["executable"]) for message in messages if message.get("executable"))


def fedra_step(program: str, lengths: list[int]) -> float:
    def seconds(steps: int) -> float:
        process = subprocess.Popen([program, str(steps), *map(str, lengths)], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_utime + usage.ru_stime

    return (seconds(1 + STEPS) - seconds(1)) / STEPS


def torch_step(lengths: list[int]) -> float:
    """Pads the batch, since packed sequences leave PyTorch's fused oneDNN kernel and are slower."""
    embedding, lstm, output = nn.Embedding(SYMBOLS, EMBEDDING), nn.LSTM(EMBEDDING, WIDTH, 2), nn.Linear(WIDTH, SYMBOLS)
    optimiser = torch.optim.SGD(nn.ModuleList([embedding, lstm, output]).parameters(), lr=0.1)
    symbols = torch.randint(SYMBOLS, (max(lengths) + 1, len(lengths)))
    is_real = torch.arange(max(lengths))[:, None] < torch.tensor(lengths)
    clock = []
    for _ in range(1 + STEPS):
        optimiser.zero_grad()
        states, _ = lstm(embedding(symbols[:-1]))
        torch.autograd.backward(nn.functional.cross_entropy(output(states[is_real]), symbols[1:][is_real]))
        optimiser.step()
        clock.append(time.process_time())
    return (clock[-1] - clock[0]) / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="release", help="Cargo's profile; dev optimises the engine too")
    program = build(parser.parse_args().profile)
    torch.set_num_threads(1)
    for name, lengths in BATCHES.items():
        runs = [(fedra_step(program, lengths), torch_step(lengths)) for _ in range(RUNS)]
        ours, theirs = (1e3 * statistics.median(column) for column in zip(*runs, strict=True))
        print(f"{name}: {ours:.1f} ms a step, PyTorch {theirs:.1f} ms ({theirs / ours:.2f} times)")


if __name__ == "__main__":
    main()
