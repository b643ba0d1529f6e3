"""FedAvg on MNIST in plain PyTorch, on two processes: the baseline for Fedra's simulator.

Dense networks use a hand-written backward pass, which is about twice as fast as autograd at
batch 10. Prints the seconds of each round, evaluation included, as JSON.
"""

import argparse
import gzip
import json
import multiprocessing
import time
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from workloads import BATCH, RATE, WORKLOADS


@cache
def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def body(name: str, header: int) -> Tensor:
        raw = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(raw), dtype=torch.uint8, offset=header)

    return body("images-idx3", 16).reshape(-1, 784) / 255, body("labels-idx1", 8).long()


def build(kind: str) -> nn.Sequential:
    layers: list[nn.Module] = []
    if kind == "cnn":
        layers.append(nn.Unflatten(1, (1, 28, 28)))
        for before, after in [(1, 32), (32, 64)]:
            layers += [nn.Conv2d(before, after, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()]
        layers.append(nn.Flatten())
    widths = {"linear": [784], "mlp": [784, 200, 200], "cnn": [3136, 512]}[kind]
    for before, after in zip(widths, widths[1:], strict=False):
        layers += [nn.Linear(before, after), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(widths[-1], 10))
    for parameter in network.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return network


def step_by_hand(tensors: list[Tensor], images: Tensor, one_hot: Tensor) -> None:
    seen = [images]
    for index in range(0, len(tensors), 2):
        output = torch.addmm(tensors[index + 1], seen[-1], tensors[index].T)
        seen.append(output.relu_() if index + 2 < len(tensors) else output)
    push = (one_hot - seen.pop().softmax(1)).mul_(RATE / len(images))
    for index in reversed(range(0, len(tensors), 2)):
        layer_input, layer_push = seen.pop(), push
        if index:
            push = (push @ tensors[index]).mul_(layer_input.sign())
        tensors[index].addmm_(layer_push.T, layer_input)
        tensors[index + 1] += layer_push.sum(0)


def step_by_autograd(network: nn.Module, images: Tensor, targets: Tensor) -> None:
    parameters: list[Tensor] = list(network.parameters())
    gradients = torch.autograd.grad(nn.functional.cross_entropy(network(images), targets), parameters)
    with torch.no_grad():
        torch._foreach_add_(parameters, gradients, alpha=-RATE)


def score(network: nn.Module, folder: Path, kind: str) -> float:
    images, labels = load(folder, "t10k")
    with torch.no_grad():
        chunks = images.split(100 if kind == "cnn" else 1000)
        return float((torch.cat([network(chunk).argmax(1) for chunk in chunks]) == labels).float().mean())


class Worker:
    """Trains its half of each cohort, and adds the resulting models into `total`."""

    def __init__(self, folder: Path, workload: str, shared: nn.Sequential, autograd: bool) -> None:
        self.autograd = autograd or workload == "cnn"
        self.folder, self.workload = folder, WORKLOADS[workload]
        self.start = [parameter.data for parameter in shared.parameters()]
        self.total = [torch.zeros_like(tensor).share_memory_() for tensor in self.start]
        self.network = build(self.workload.kind)

    def train(self, clients: list[int]) -> None:
        images, labels = load(self.folder, "train")
        size = len(labels) // self.workload.clients
        tensors, identity = [parameter.data for parameter in self.network.parameters()], torch.eye(10)
        torch._foreach_zero_(self.total)
        for client in clients:
            torch._foreach_copy_(tensors, self.start)
            rows = torch.randperm(size) + client * size
            for batch, classes in zip(images[rows].split(BATCH), labels[rows].split(BATCH), strict=True):
                if self.autograd:
                    step_by_autograd(self.network, batch, classes)
                else:
                    step_by_hand(tensors, batch, identity[classes])
            torch._foreach_add_(self.total, tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--autograd", action="store_true", help="use autograd for dense networks too")
    arguments = parser.parse_args()
    workload = WORKLOADS[arguments.workload]
    torch.set_num_threads(1)  # A thread pool would not survive the fork.
    load(arguments.folder, "train")
    load(arguments.folder, "t10k")
    model = build(workload.kind).share_memory()
    here, there = (Worker(arguments.folder, arguments.workload, model, arguments.autograd) for _ in range(2))
    near_end, far_end = multiprocessing.Pipe()

    def serve() -> None:
        while True:
            there.train(far_end.recv())
            far_end.send("done")

    multiprocessing.get_context("fork").Process(target=serve, daemon=True).start()
    seconds, accuracy = [], 0.0
    for _ in range(workload.rounds):
        began = time.perf_counter()
        cohort = torch.randperm(workload.clients)[: workload.cohort].tolist()
        near_end.send(cohort[1::2])
        torch.set_num_threads(1)
        here.train(cohort[::2])
        near_end.recv()
        for tensor, one, other in zip(here.start, here.total, there.total, strict=True):
            tensor.copy_((one + other) / workload.cohort)
        torch.set_num_threads(2)
        accuracy = score(model, arguments.folder, workload.kind)
        seconds.append(time.perf_counter() - began)
    print(json.dumps({"seconds": seconds, "accuracy": accuracy}))


if __name__ == "__main__":
    main()
