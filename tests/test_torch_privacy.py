"""Record-level privacy for a PyTorch module, against Opacus and plain loops."""

import copy
import json

import numpy as np
import opacus
import peft
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import fedra
from fedra.torch import Client, buffers, load, weights

pytestmark = pytest.mark.filterwarnings("ignore:Full backward hook")
CLIP = 2.0


@pytest.fixture(autouse=True)
def runs_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def simulate(model, data, rounds=1, workers=1, **options):
    job = {
        "training": {"rounds": rounds, "batch_size": "full", "learning_rate": 1},
        "privacy": {"unit": "record", "noise_multiplier": 0.001, "clip": CLIP},
    }
    model = copy.deepcopy(model)
    initial, names = weights(model), buffers(model)
    return fedra.simulate(
        job, lambda _: Client(model, data, **options), clients=workers, workers=workers, initial=initial, buffers=names
    )


def clipped_sum(model, data, **options):
    """A simulation's noise follows its seed, so a run without gradients takes it out again."""
    run = simulate(model, data, **options)
    still = simulate(model, data, **{**options, "loss": lambda output, _: output.nan_to_num().sum() * 0})
    people = run.summary["train_examples"]
    return {name: (still.weights[name] - after) * people for name, after in run.weights.items()}


def by_opacus(model, inputs, labels):
    wrapped = opacus.GradSampleModule(copy.deepcopy(model))
    steps = torch.optim.SGD(wrapped.parameters(), lr=0)
    steps = opacus.optimizers.DPOptimizer(steps, noise_multiplier=0, max_grad_norm=CLIP, expected_batch_size=1)
    functional.cross_entropy(wrapped(inputs), labels).backward()
    steps.clip_and_accumulate()
    return {name: it.summed_grad.numpy() for name, it in wrapped._module.named_parameters() if it.requires_grad}


def assert_close(ours, theirs):
    for name, expected in theirs.items():
        assert np.abs(expected).max() > 1e-3
        np.testing.assert_allclose(ours[name], expected, rtol=0, atol=1e-5, err_msg=name)


def cnn():
    layers = [nn.Conv2d(1, 4, 3), nn.GroupNorm(2, 4), nn.Tanh(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)]
    return nn.Sequential(*layers), torch.randn(12, 1, 8, 8)


def embedding():
    layers = [nn.Embedding(20, 4), nn.LayerNorm(4), nn.Flatten(), nn.Linear(20, 3)]
    return nn.Sequential(*layers), torch.randint(20, (12, 5))


def dense():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), torch.randn(12, 4) * 2


LABELS = torch.arange(12) % 3


@pytest.mark.parametrize("make", [cnn, embedding, dense])
def test_clipped_sums_agree_with_opacus(make):
    model, inputs = make()
    assert_close(clipped_sum(model, TensorDataset(inputs, LABELS)), by_opacus(model, inputs, LABELS))


def test_a_person_with_a_nan_changes_nobody_elses_part():
    model, inputs = cnn()
    inputs[0, 0, 3, 3] = torch.nan
    assert_close(clipped_sum(model, TensorDataset(inputs, LABELS)), by_opacus(model, inputs[1:], LABELS[1:]))


def test_a_subjects_examples_are_averaged_and_clipped_once():
    (model, inputs), subject = dense(), torch.tensor([0, 1, 0, 2, 0, 1, 3, 0, 0, 2, 0, 1])
    expected = {name: 0 for name, _ in model.named_parameters()}
    for person in range(4):
        loss = functional.cross_entropy(model(inputs[subject == person]), LABELS[subject == person])
        own = torch.autograd.grad(loss, list(model.parameters()))
        factor = min(1, CLIP / nn.utils.get_total_norm(own))
        expected = {
            name: total + (factor * it).numpy() for (name, total), it in zip(expected.items(), own, strict=True)
        }
    assert_close(clipped_sum(model, TensorDataset(inputs, LABELS), subject=subject), expected)


def test_code_that_cannot_be_vectorised_gives_the_same_sum():
    class Branching(nn.Sequential):
        def forward(self, inputs):
            return super().forward(inputs) if inputs.sum().item() < 1e9 else None

    model, inputs = dense()
    examples = list(zip(inputs, LABELS, strict=True))
    assert_close(clipped_sum(Branching(*model), examples), by_opacus(model, inputs, LABELS))


def test_frozen_layers_get_no_noise_and_lora_learns_on_worker_processes():
    (model, _), inputs = dense(), torch.randn(200, 4)
    model = peft.get_peft_model(model, peft.LoraConfig(r=3, target_modules=["0", "2"]))
    before, labels = weights(model), inputs[:, :3].argmax(1)
    run = simulate(model, TensorDataset(inputs, labels), rounds=25, workers=2)
    assert all(np.array_equal(run.weights[name], old) == ("lora" not in name) for name, old in before.items())
    load(model, run.weights)
    assert (model(inputs).argmax(1) == labels).float().mean() > 0.85
    assert "trainer" in json.dumps(run.summary["privacy"])


class Remembers(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.register_buffer("last", torch.zeros(4))

    def forward(self, inputs):
        self.last.copy_(inputs[0])
        return super().forward(inputs)


@pytest.mark.parametrize(
    ("model", "wrap", "options", "remedy"),
    [
        (nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)), list, {}, "GroupNorm"),
        (Remembers(), list, {}, "make that tensor constant"),
        (nn.Linear(4, 3), DataLoader, {}, "must be a Dataset"),
        (nn.Linear(4, 3), list, {"optimizer": torch.optim.AdamW}, "aggregation.optimizer"),
        (nn.Linear(4, 3), list, {"subject": [1.0] * 11 + [float("nan")]}, "example 11"),
    ],
)
def test_what_cannot_be_private_is_refused_with_the_remedy(model, wrap, options, remedy):
    with pytest.raises(fedra.Error, match=remedy):
        simulate(model, wrap(TensorDataset(torch.randn(12, 4), LABELS)), **options)
