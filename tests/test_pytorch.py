"""A saved model loads into PyTorch, and predicts and trains the same there."""

import io
import json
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


def test_an_lstm_trains_and_scores_as_in_pytorch(fedra, tmp_path):
    torch.manual_seed(0)
    lines = ["To be, or not", "été", "x", "long " * 15]
    network = nn.ModuleList([nn.Embedding(256, 8), nn.LSTM(8, 20), nn.LSTM(20, 35), nn.Linear(35, 256)])
    save_file(network.state_dict(), tmp_path / "first.safetensors")
    (tmp_path / "lines.tsv").write_text("\n".join(["line", *lines]), encoding="utf-8")
    (tmp_path / "job.toml").write_text("""
        data = { format = "text", text = "line", test_fraction = 0 }
        model = { kind = "lstm", hidden = [20, 35], initial = "first.safetensors" }
        training = { algorithm = "fedsgd", rounds = 3, learning_rate = 2 }
        simulation.sites.only = "lines.tsv"
    """)
    fedra("simulate", "job.toml", "--out", "run")

    def loss(line):
        symbols = torch.tensor(list(f"\n{line}\n".encode()))
        embedding, first, second, output = network
        logits = output(second(first(embedding(symbols[:-1]))[0])[0])
        return nn.functional.cross_entropy(logits, symbols[1:], reduction="sum")

    optimiser = torch.optim.SGD(network.parameters(), lr=2)
    for _ in range(3):
        optimiser.zero_grad()
        (sum(map(loss, lines)) / sum(len(line.encode()) + 1 for line in lines)).backward()
        optimiser.step()
    expected = dict(network.state_dict())
    torch.testing.assert_close(load_file(tmp_path / "run/model.safetensors"), expected, atol=1e-5, rtol=0)
    ours = json.loads(fedra("evaluate", "run", "--data", "lines.tsv", "--json"))["metrics"]["loss"]
    assert ours == pytest.approx(sum(map(loss, lines)).item() / sum(len(line) + 1 for line in lines), abs=1e-4)
