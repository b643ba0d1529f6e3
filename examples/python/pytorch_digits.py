"""Five clients, each with mostly two of the ten digits, train a convolutional network with BatchNorm."""

from typing import Any

import torch
from sklearn.datasets import load_digits  # type: ignore[import-untyped]
from torch import nn
from torch.utils.data import Subset, TensorDataset, random_split

import fedra
import fedra.torch

CLIENTS = 5
JOB = {"seed": 1, "training": {"rounds": 10, "batch_size": 32, "learning_rate": 0.03, "momentum": 0.9}}


def partition(images: torch.Tensor, labels: torch.Tensor) -> list[list[Subset[Any]]]:
    """A training and a test set for each client. Half of the images go by their digit, and half at random."""
    owner = torch.where(torch.rand(len(labels)) < 0.5, labels // 2, torch.randint(CLIENTS, labels.shape))
    shares = (TensorDataset(images[owner == index], labels[owner == index]) for index in range(CLIENTS))
    return [random_split(share, [0.8, 0.2]) for share in shares]


def main() -> None:
    torch.manual_seed(1)
    digits = load_digits()
    images, labels = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1), torch.tensor(digits.target)
    data = partition(images, labels)
    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(16 * 4 * 4, 10),
    )

    run = fedra.simulate(
        JOB,
        lambda index: fedra.torch.Client(model, *data[index]),
        clients=CLIENTS,
        initial=fedra.torch.weights(model),
        buffers=fedra.torch.buffers(model),
    )
    print(f"accuracy on the clients' test images: {run.summary['metrics']['accuracy']:.3f}")

    fedra.torch.load(model, run.weights)
    print("the first ten images read as:", model.eval()(images[:10]).argmax(1).tolist())


if __name__ == "__main__":
    main()
