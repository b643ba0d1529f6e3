"""Times a step of DP-SGD on a PyTorch module, in turns with Opacus. Needs `opacus`, and a release build of `fedra`."""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable

import opacus  # type: ignore[import-untyped]
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedra
import fedra.torch

PEOPLE, BATCH, ROUNDS = 5120, 256, 4
STEPS = PEOPLE // BATCH


def cnn() -> tuple[nn.Module, torch.Tensor]:
    first = [nn.Conv2d(1, 16, 8, 2, 3), nn.ReLU(), nn.MaxPool2d(2, 1)]
    second = [nn.Conv2d(16, 32, 4, 2), nn.ReLU(), nn.MaxPool2d(2, 1)]
    head = [nn.Flatten(), nn.Linear(512, 32), nn.ReLU(), nn.Linear(32, 10)]
    return nn.Sequential(*first, *second, *head), torch.randn(PEOPLE, 1, 28, 28)


def embedding() -> tuple[nn.Module, torch.Tensor]:
    layers = [nn.Embedding(10_000, 16), nn.Flatten(), nn.Linear(64 * 16, 16), nn.ReLU(), nn.Linear(16, 10)]
    return nn.Sequential(*layers), torch.randint(10_000, (PEOPLE, 64))


def by_fedra(model: nn.Module, data: TensorDataset) -> float:
    job = {
        "training": {"rounds": ROUNDS, "batch_size": BATCH, "steps": STEPS},
        "privacy": {"unit": "record", "noise_multiplier": 1},
    }
    client, ends = fedra.torch.Client(model, data), []
    with tempfile.TemporaryDirectory() as folder:
        fedra.simulate(
            job,
            lambda _: client,
            clients=1,
            initial=fedra.torch.weights(model),
            out=f"{folder}/run",
            on_round=lambda _: ends.append(time.perf_counter()),
        )
    return (ends[-1] - ends[0]) / (ROUNDS - 1) / STEPS


def by_opacus(model: nn.Module, data: TensorDataset) -> float:
    model, optimizer, loader = opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.05),
        data_loader=DataLoader(data, batch_size=BATCH),
        noise_multiplier=1,
        max_grad_norm=1,
    )
    ends = []
    for _ in range(ROUNDS):
        for inputs, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[0]) / (ROUNDS - 1) / STEPS


def compare(make: Callable[[], tuple[nn.Module, torch.Tensor]]) -> None:
    def seconds(train: Callable[[nn.Module, TensorDataset], float]) -> float:
        model, inputs = make()
        return train(model, TensorDataset(inputs, torch.randint(10, (PEOPLE,))))

    turns = [(seconds(by_fedra), seconds(by_opacus)) for _ in range(3)]
    ours, theirs = (statistics.median(times) for times in zip(*turns, strict=True))
    print(f"{make.__name__}: Fedra {1000 * ours:.1f} ms, Opacus {1000 * theirs:.1f} ms, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore")
    compare(cnn)
    compare(embedding)
