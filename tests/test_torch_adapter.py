"""The PyTorch adapter against plain training loops."""

import copy
import dataclasses
import functools
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, confusion_matrix, log_loss
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, SubsetRandomSampler, TensorDataset

import fedra
from fedra.torch import Client, buffers, load, weights


@pytest.fixture(autouse=True)
def runs_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def context(seed=7, learning_rate=0.1, **training):
    effort = {} if "steps" in training else {"epochs": 1}
    training = {"algorithm": "fedavg", "batch_size": 8, "momentum": 0.0, "weight_decay": 0.0, **effort, **training}
    return fedra.Context(
        round=1, name="client-0", seed=seed, learning_rate=learning_rate, training=training, config={}, state={}
    )


def dataset(rows, seed=0):
    x = torch.randn(rows, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, x[:, :3].argmax(1))


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3))


def plain_loop(model, batches, optimizer=torch.optim.SGD, mu=0.0, **options):
    """The state of a copy of `model` after a step on each batch."""
    model = copy.deepcopy(model)
    start = [parameter.detach().clone() for parameter in model.parameters()]
    optimizer = optimizer(model.parameters(), **{"lr": 0.1, **options})
    for x, y in batches:
        distance = sum(((now - then) ** 2).sum() for now, then in zip(model.parameters(), start, strict=True))
        optimizer.zero_grad()
        (functional.cross_entropy(model(x), y) + mu / 2 * distance).backward()
        optimizer.step()
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def assert_close(actual, expected, atol=1e-6):
    assert sorted(actual) == sorted(expected)
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=atol, strict=True, err_msg=name)


def same(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


def test_importing_fedra_imports_no_framework():
    code = "import sys, fedra; sys.exit(bool({'torch', 'flwr'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], cwd=Path(fedra.__file__).parents[1], check=True)


@pytest.mark.parametrize(
    ("training", "steps", "options"),
    [
        ({"epochs": 2}, 6, {}),
        ({"steps": 2}, 2, {}),
        ({"steps": 7, "momentum": 0.9, "weight_decay": 0.1}, 7, {"momentum": 0.9, "weight_decay": 0.1}),
        ({"epochs": 3, "algorithm": "fedprox", "proximal_mu": 2.0, "momentum": 0.5}, 9, {"mu": 2.0, "momentum": 0.5}),
    ],
)
def test_a_round_is_a_plain_loop(training, steps, options):
    model, loader = network(nn.BatchNorm1d(6)), DataLoader(dataset(20), batch_size=8)
    expected = plain_loop(model, (list(loader) * 3)[:steps], lr=0.05, **options)
    trained, examples, _ = Client(model, loader).fit(weights(model), context(learning_rate=0.05, **training))
    assert_close(trained, expected)
    assert (examples, trained["1.num_batches_tracked"]) == (20, steps)


def test_another_optimiser_gets_the_jobs_settings():
    model, loader = network(), DataLoader(dataset(20), batch_size=8)
    adam = functools.partial(torch.optim.AdamW, betas=(0.5, 0.9))
    expected = plain_loop(model, loader, adam, weight_decay=0.3)
    client = Client(model, loader, optimizer=adam)
    assert_close(client.fit(weights(model), context(weight_decay=0.3))[0], expected)
    with pytest.raises(fedra.Error, match="the job's settings.*momentum"):
        client.fit(weights(model), context(momentum=0.9))


@pytest.mark.parametrize("wrap", [lambda data: data, lambda data: DataLoader(data, batch_size=8)])
def test_a_full_batch_is_one_step_however_it_is_loaded(wrap):
    model, data = network(), dataset(20)
    expected, loss = plain_loop(model, [data.tensors]), functional.cross_entropy(model(data[:][0]), data[:][1])
    trained, _, metrics = Client(model, wrap(data)).fit(weights(model), context(batch_size="full"))
    assert_close(trained, expected)
    assert metrics == pytest.approx({"loss": loss.item()})


def test_a_dataset_is_shuffled_into_the_jobs_batches():
    model, batches = nn.Linear(1, 1), []
    model.register_forward_pre_hook(lambda _, inputs: batches.append(inputs[0].flatten().tolist()))
    rows = torch.arange(11.0).unsqueeze(1)
    client = Client(model, TensorDataset(rows, rows), loss=nn.L1Loss())
    client.fit(weights(model), context(batch_size=5, epochs=2))
    assert [len(batch) for batch in batches] == [5, 5, 1] * 2
    first, second = sum(batches[:3], []), sum(batches[3:], [])
    assert first != second and sorted(first) == sorted(second) == list(range(11))


def test_batch_norm_is_spared_a_last_batch_of_one():
    model = network(nn.BatchNorm1d(6))
    trained, examples, _ = Client(model, dataset(17)).fit(weights(model), context())
    assert (examples, trained["1.num_batches_tracked"]) == (17, 2)


def test_examples_are_counted_for_samplers_streams_and_nothing():
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(dataset(13))

    model = network()
    sampled = DataLoader(dataset(20), batch_size=2, sampler=SubsetRandomSampler(range(6)))
    for data, examples in [(sampled, 6), (DataLoader(Stream(), batch_size=4), 13), (dataset(0), 0)]:
        for effort in [{"epochs": 2}, {"steps": 9}]:
            assert Client(model, data).fit(weights(model), context(**effort))[1] == examples


class Jittered(TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + random.random() + np.random.rand(), y


@pytest.mark.parametrize("own_generator", [False, True])
def test_a_seed_repeats_a_round_and_leaves_the_callers_generators_alone(own_generator):
    generator = torch.Generator() if own_generator else None
    model = network(nn.Dropout(0.5)).eval()
    start = weights(model)
    client = Client(model, DataLoader(Jittered(*dataset(20).tensors), 4, shuffle=True, generator=generator))

    def draws_after(action, seed):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed), generator and generator.manual_seed(seed)
        result = action()
        return result, (random.random(), np.random.rand(), torch.rand(1), torch.rand(1, generator=generator))

    first, draws = draws_after(lambda: client.fit(start, context(seed=1))[0], 100)
    assert draws == draws_after(lambda: None, 100)[1]
    assert same(first, draws_after(lambda: client.fit(start, context(seed=1))[0], 200)[0])
    assert not same(first, client.fit(start, context(seed=2))[0])
    assert not model.training


class Tied(nn.Module):
    """Takes a dict and returns its loss, as a Hugging Face model does."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(5, 3), nn.Linear(3, 5, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("mask", torch.ones(3, dtype=torch.bool))
        self.register_buffer("scratch", torch.zeros(3), persistent=False)

    def forward(self, tokens, labels=None):
        logits = self.head(self.embedding(tokens) * self.mask)
        return logits if labels is None else {"loss": functional.cross_entropy(logits, labels), "logits": logits}


def test_tied_weights_travel_once_and_dicts_are_batches():
    model, tokens = Tied(), torch.arange(5)
    assert (list(weights(model)), buffers(model)) == (["embedding.weight", "mask"], ["mask"])
    expected = plain_loop(model, [(tokens, tokens.roll(1))])
    del expected["head.weight"]
    data = [{"tokens": token, "labels": label} for token, label in zip(tokens, tokens.roll(1), strict=True)]
    client = Client(model, data, data, metrics=lambda output, batch: {"label": batch["labels"].float().mean()})
    trained = client.fit(weights(model), context())[0]
    assert_close(trained, expected)
    assert model.head.weight is model.embedding.weight
    assert client.evaluate(trained, context(batch_size=2))[1]["label"] == pytest.approx(2)


def test_only_trainable_tensors_travel_and_the_rest_stays_put():
    model = nn.Sequential(network(nn.BatchNorm1d(6)).requires_grad_(False), nn.BatchNorm1d(3))
    whole, start = weights(model), weights(model, trainable_only=True)
    statistics = ["1.running_mean", "1.running_var", "1.num_batches_tracked"]
    assert (list(start), buffers(model, trainable_only=True)) == (["1.weight", "1.bias", *statistics], statistics)
    trained = Client(model, dataset(20)).fit(start, context())[0]
    assert list(trained) == list(start)
    assert {name for name, now in weights(model).items() if not np.array_equal(now, whole[name])} == set(start)


@pytest.mark.parametrize(("dtype", "sent"), [(torch.float16, np.float16), (torch.bfloat16, np.float32)])
def test_half_precision_keeps_steps_too_small_for_it(dtype, sent):
    model = nn.Linear(1, 1, bias=False).to(dtype)
    nn.init.ones_(model.weight)
    ones = torch.ones(100, 1)
    client = Client(model, TensorDataset(ones, 0 * ones), loss=nn.L1Loss())
    # Each step is 0.0001, and in either type 1 - 0.0001 rounds to 1.
    trained = client.fit(weights(model), context(learning_rate=1e-4, batch_size=1))[0]
    assert_close(trained, {"weight": np.array([[0.99]], sent)}, atol=1e-5)
    assert model.weight.dtype == dtype


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_module_trains_and_repeats_on_its_device():
    model, loader = network(nn.BatchNorm1d(6)), DataLoader(dataset(20), batch_size=8)
    expected = plain_loop(model, loader)
    assert_close(Client(model.cuda(), loader).fit(weights(model), context())[0], expected, atol=1e-4)

    model = network(nn.Dropout(0.5)).to("cuda", torch.bfloat16)
    client, start, state = Client(model, loader, loader), weights(model), torch.cuda.get_rng_state()
    first, again, other = (client.fit(start, context(seed=seed))[0] for seed in (1, 1, 2))
    assert same(first, again) and not same(first, other)
    assert client.evaluate(first, context())[0] == 20
    assert torch.equal(state, torch.cuda.get_rng_state())


def test_evaluation_agrees_with_scikit_learn():
    model, data = network(nn.Dropout(0.5), nn.BatchNorm1d(6)), dataset(21)
    x, y = data.tensors
    scores = copy.deepcopy(model).eval()(x).double().softmax(1).detach().numpy()
    expected = {"loss": log_loss(y, scores), "accuracy": accuracy_score(y, scores.argmax(1))}
    assert Client(model, data, data).evaluate(weights(model), context()) == (21, pytest.approx(expected))

    def confusion(output, target):
        return {"confusion": fedra.Sum(torch.bincount(target * 3 + output.argmax(1), minlength=9))}

    metrics = Client(model, data, data, metrics=confusion).evaluate(weights(model), context())[1]
    np.testing.assert_array_equal(metrics["confusion"].value, confusion_matrix(y, scores.argmax(1)).ravel())


def test_weights_that_do_not_fit_change_nothing():
    model = network()
    start = weights(model)
    zeros = {name: 0 * array for name, array in start.items()}
    for bad, message in [
        ({**zeros, "extra": np.zeros(1)}, "no tensor extra"),
        ({"0.weight": zeros["0.weight"]}, "lack the trainable 0.bias"),
        ({**zeros, "2.bias": np.zeros(1)}, r"2.bias has shape \(1,\), but \(3,\)"),
    ]:
        with pytest.raises(fedra.Error, match=message):
            load(model, bad)
    assert same(weights(model), start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": dataset(4).tensors}, "must be a Dataset or a DataLoader"),
        ({"train": iter([])}, "must be a Dataset or a DataLoader"),
        ({"train": DataLoader(dataset(4), batch_size=8, drop_last=True)}, "gave no batch"),
        ({"train": TensorDataset(torch.ones(4, 4), torch.ones(4, 3))}, "default loss, cross-entropy"),
        ({"optimizer": torch.optim.SGD(network().parameters())}, "must make an optimiser"),
        ({"loss": nn.MSELoss}, "must be a function"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "one number"),
        ({"metrics": lambda output, target: {}}, "`test`, which was not given"),
        ({"model": network().requires_grad_(False)}, "nothing to train"),
        ({"model": nn.LazyLinear(3)}, "no shape yet"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(fedra.Error, match=message):
        Client(**{"model": network(), "train": dataset(4), **arguments}).fit(weights(network()), context())


def test_a_federation_is_plain_loops_averaged():
    model = network(nn.BatchNorm1d(6))
    loaders = [DataLoader(dataset(rows, seed=rows), batch_size=8) for rows in (12, 20, 32)]
    reference, start = copy.deepcopy(model), weights(model)
    for rate in (0.1, 0.05, 0.025):
        states = [plain_loop(reference, loader, lr=rate, momentum=0.9) for loader in loaders]
        means = {name: np.average([state[name] for state in states], axis=0, weights=[12, 20, 32]) for name in start}
        means["1.num_batches_tracked"] = means["1.num_batches_tracked"].round()
        reference.load_state_dict({name: torch.tensor(mean) for name, mean in means.items()})

    job = {"training": {"rounds": 3, "learning_rate": 0.1, "learning_rate_decay": 0.5, "momentum": 0.9}}
    run = fedra.simulate(
        job,
        lambda index: Client(model, loaders[index], loaders[index]),
        clients=3,
        initial=start,
        buffers=buffers(model),
    )
    assert_close(run.weights, {name: tensor.numpy() for name, tensor in reference.state_dict().items()}, atol=1e-5)
    load(model, run.weights)
    x, y = (torch.cat(parts) for parts in zip(*(loader.dataset.tensors for loader in loaders), strict=True))
    assert run.summary["metrics"]["loss"] == pytest.approx(functional.cross_entropy(model.eval()(x), y).item(), 1e-4)


def test_a_federation_repeats_and_counts_its_epochs():
    model, data = network(nn.Dropout(0.2)), [dataset(16, seed) for seed in range(3)]
    start, job = weights(model), {"training": {"rounds": 2, "steps": 3, "batch_size": 8}}
    first, second = (
        fedra.simulate(job, lambda index: Client(model, data[index]), clients=3, initial=start, workers=workers)
        for workers in (1, 2)
    )
    assert same(first.weights, second.weights) and not same(first.weights, start)
    assert first.rounds[-1]["epochs"] == pytest.approx(3)


class NoisySGD(torch.optim.SGD):
    """Adds noise of its own to each step."""

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad += torch.randn_like(parameter)
        super().step()


class OpacusLike(NoisySGD):
    noise_multiplier = 1.0


def fitted(optimizer, **fields):
    model = network(nn.Dropout(0.5))
    turn = dataclasses.replace(context(), **fields)
    return Client(model, dataset(32), optimizer=optimizer).fit(weights(model), turn)[0]["0.weight"]


@pytest.mark.parametrize("optimizer", [NoisySGD, OpacusLike])
def test_an_optimisers_noise_does_not_follow_the_jobs_seed(optimizer):
    assert not np.allclose(fitted(optimizer), fitted(optimizer), atol=0.01)
    assert np.array_equal(fitted(optimizer, secret_seed=1), fitted(optimizer, secret_seed=1))
    # PyTorch's own seeding would keep only the low 32 bits.
    assert not np.allclose(fitted(optimizer, secret_seed=1), fitted(optimizer, secret_seed=1 + 2**32), atol=0.01)


def test_the_batches_of_an_opacus_optimiser_do_not_follow_the_jobs_seed():
    silent = type("Silent", (torch.optim.SGD,), {"noise_multiplier": 0.0})
    assert not np.array_equal(fitted(silent), fitted(silent))


def test_ordinary_training_repeats_whatever_the_secret_seed():
    assert np.array_equal(fitted(torch.optim.SGD, secret_seed=1), fitted(torch.optim.SGD, secret_seed=2))
