"""A saved model loads into PyTorch, and predicts and trains the same there."""

import io
import struct

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

SIDE, CLASSES = 14, 4


def mlp():
    return nn.Sequential(nn.Linear(SIDE * SIDE, 30), nn.ReLU(), nn.Linear(30, 20), nn.ReLU(), nn.Linear(20, CLASSES))


def cnn():
    blocks = [[nn.Conv2d(a, b, 5, padding=2), nn.MaxPool2d(2), nn.ReLU()] for a, b in [(1, 32), (32, 64)]]
    head = [nn.Flatten(), nn.Linear(64 * 3 * 3, 512), nn.ReLU(), nn.Linear(512, CLASSES)]
    return nn.Sequential(nn.Unflatten(1, (1, SIDE, SIDE)), *blocks[0], *blocks[1], *head)


MODELS = pytest.mark.parametrize("network, model", [(mlp, "kind='mlp', hidden=[30, 20]"), (cnn, "kind='cnn'")])


@pytest.fixture
def images(tmp_path):
    torch.manual_seed(0)
    labels = torch.randint(CLASSES, (120,))
    pixels = torch.randint(120, (120, SIDE, SIDE), dtype=torch.uint8)
    pixels[torch.arange(120), labels * 3] += 130
    (tmp_path / "images").mkdir()
    for part in ["train", "t10k"]:
        header = struct.pack(">4I", 0x803, *pixels.shape)
        (tmp_path / f"images/{part}-images-idx3-ubyte").write_bytes(header + pixels.numpy().tobytes())
        (tmp_path / f"images/{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 120) + bytes(labels))
    (tmp_path / "job.toml").write_text(
        "data.format = 'idx'\ntraining.rounds = 3\nsimulation = { data = 'images', partition.clients = 7 }"
    )
    return pixels.flatten(1) / 255, labels


@MODELS
def test_a_saved_model_predicts_the_same_in_pytorch(fedra, tmp_path, images, network, model):
    fedra("simulate", "job.toml", "--out", "run", "--set", f"model={{{model}}}", "--set", "training.batch_size=4")
    ours = pd.read_csv(io.StringIO(fedra("predict", "run", "--data", "images")))
    network = network()
    network.load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    probability, prediction = network(images[0]).softmax(1).max(1)
    assert ours.prediction.tolist() == prediction.tolist()
    assert ours.probability.tolist() == pytest.approx(probability.tolist(), abs=1e-5)


@MODELS
def test_fedsgd_from_pytorch_weights_is_pytorch_gradient_descent(fedra, tmp_path, images, network, model):
    network = network()
    save_file(network.state_dict(), tmp_path / "first.safetensors")
    model = f"model={{{model}, initial='first.safetensors'}}"
    fedra("simulate", "job.toml", "--out", "run", "--set", model, "--set", "training.algorithm=fedsgd")
    optimiser = torch.optim.SGD(network.parameters(), lr=0.05)
    for _ in range(3):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(images[0]), images[1]).backward()
        optimiser.step()
    expected = dict(network.state_dict())
    torch.testing.assert_close(load_file(tmp_path / "run/model.safetensors"), expected, atol=1e-5, rtol=0)
