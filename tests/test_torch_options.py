"""The PyTorch adapter's optimisers, options and algorithms, against plain training loops."""

import copy
import dataclasses
import functools
import re

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import fedra
from conftest import ROOT
from fedra.torch import Client, buffers, weights
from test_torch_adapter import assert_close, context, dataset, network, plain_loop, runs_folder  # noqa: F401

DATA = dataset(8)


def fit(model, told=None, data=DATA, **options):
    return Client(copy.deepcopy(model), data, **options).fit(weights(model), told or context())[0]


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adagrad])
def test_groups_from_a_bfloat16_modules_own_parameters_train(kind):
    model = network().bfloat16()
    start, expected = weights(model), fit(model, optimizer=kind)

    def own(_, lr):
        return kind([{"params": model[0].parameters()}, {"params": model[2].parameters()}], lr=lr)

    assert_close(Client(model, DATA, optimizer=own).fit(start, context())[0], expected)
    assert not np.array_equal(expected["0.weight"], start["0.weight"])


def test_the_factory_sees_names_and_another_modules_tensors_are_an_error():
    model = network()
    trained = fit(model, optimizer=lambda parameters, lr: torch.optim.SGD([parameters.named["2.bias"]], lr))
    assert [name for name, old in weights(model).items() if (trained[name] != old).any()] == ["2.bias"]
    with pytest.raises(fedra.Error, match="holds other tensors"):
        fit(model, optimizer=lambda _, lr: torch.optim.SGD(model.parameters(), lr))


def simulate(model, training, sites=(DATA,), hooks=None, **options):
    job = {"training": {"rounds": 1, "batch_size": "full"} | training}
    own, start = copy.deepcopy(model), {"initial": weights(model), "buffers": buffers(model)}
    clients = lambda index: Client(own, sites[index], **options)  # noqa: E731
    return fedra.simulate(job, clients, clients=len(sites), on_error="raise", **start, **hooks or {}).weights


def test_a_stated_rate_is_used_or_the_conflict_reported():
    model, slow = network(), functools.partial(torch.optim.AdamW, lr=1e-4)
    with pytest.warns(UserWarning, match="used in place of the job's default"):
        assert_close(simulate(model, {}, optimizer=slow), plain_loop(model, [DATA[:]], slow, lr=1e-4))
    with pytest.warns(UserWarning, match="the job's setting is used"):
        assert_close(simulate(model, {"learning_rate": 0.1}, optimizer=slow), plain_loop(model, [DATA[:]], slow))
    hooks = {"configure": lambda _: {"learning_rate": 0.3, "epochs": 2}}
    with pytest.warns(UserWarning, match="`epochs` in `config` is not used"):
        assert_close(simulate(model, {}, hooks=hooks), plain_loop(model, [DATA[:]], lr=0.3))


def test_zero_grad_is_called_before_each_step():
    calls = []

    class Notes(torch.optim.SGD):
        def zero_grad(self):
            calls.append("zero_grad")

        def step(self):
            calls.append("step")

    fit(network(), context(batch_size=4), optimizer=Notes)
    assert calls == ["zero_grad", "step"] * 2


def test_empty_batches_are_skipped():
    model, parts = network(), [DATA[:3], DATA[:0], DATA[3:5]]
    loader = DataLoader(parts, batch_size=None)
    client = Client(copy.deepcopy(model), loader, loader)
    trained, examples, _ = client.fit(weights(model), context())
    assert_close(trained, plain_loop(model, parts[::2]))
    assert examples == client.evaluate(trained, context())[0] == 5


def test_a_causal_mask_travels():
    model = network()
    model.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(9))
    assert_close(simulate(model, {"learning_rate": 0.1}), plain_loop(model, [DATA[:]]))


def test_gradients_are_clipped_and_dicts_are_unpacked():
    model = network()
    examples = [{"image": x, "label": y, "path": "a.png"} for x, y in DATA]
    trained = fit(model, data=examples, max_grad_norm=0.01, batch=lambda batch: (batch["image"], batch["label"]))
    free, start = plain_loop(model, [DATA[:]]), weights(model)
    length = np.sqrt(sum(((free[name] - start[name]) ** 2).sum() for name in start))
    assert_close(trained, {name: old + (free[name] - old) * 0.001 / length for name, old in start.items()})


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_runs_the_module_in_half_precision(dtype):
    model, seen = network(), set()
    expected = plain_loop(model, [DATA[:]])
    model[0].register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    assert_close(fit(model, autocast=dtype), expected, atol=1e-3)
    assert seen == {dtype}


def test_a_kept_optimiser_goes_on_as_one_loop_would():
    model, training = network(), {"rounds": 4, "learning_rate": 0.1}
    trained = simulate(model, training, optimizer=torch.optim.Adam, keep_optimizer=True)
    assert_close(trained, plain_loop(model, [DATA[:]] * 4, torch.optim.Adam), atol=1e-5)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("algorithm", ["scaffold", "fednova"])
def test_scaffold_and_fednova_follow_their_papers(algorithm, workers):
    model, steps = network(), [2, 5]
    tables = [dataset(4, seed)[:] for seed in (1, 2)]
    sites = [DataLoader([table] * count, batch_size=None) for table, count in zip(tables, steps, strict=True)]
    training = {"rounds": 3, "learning_rate": 0.1, "batch_size": 4, "algorithm": algorithm}
    trained = simulate(model, training, sites, {"workers": workers})

    now = nn.utils.parameters_to_vector(model.parameters()).detach()
    controls, shares = torch.zeros(2, len(now)), torch.tensor(steps) / 7
    for _ in range(3):
        deltas, mean = torch.zeros_like(controls), controls.mean(0)
        for site, (x, y) in enumerate(tables):
            correction = (mean - controls[site]) * (algorithm == "scaffold")
            for _ in range(steps[site]):
                nn.utils.vector_to_parameters(now + deltas[site], model.parameters())
                gradient = torch.autograd.grad(functional.cross_entropy(model(x), y), model.parameters())
                deltas[site] -= 0.1 * (nn.utils.parameters_to_vector(gradient) + correction)
            controls[site] -= mean + deltas[site] / (0.1 * steps[site])
        counts = torch.tensor(steps).float()
        now = now + (deltas.mean(0) if algorithm == "scaffold" else shares @ counts * (shares / counts) @ deltas)
    nn.utils.vector_to_parameters(now, model.parameters())
    assert_close(trained, weights(model), atol=1e-5)
    with pytest.raises(fedra.Error, match="no other `optimizer`"):
        simulate(model, training, sites, optimizer=torch.optim.Adam)


def test_extremes_are_over_all_batches():
    model = network()
    client = Client(model, DATA, DATA, metrics=lambda output, _: {"top": fedra.Max(output.max())})
    told = dataclasses.replace(context(), config={"batch_size": 3})
    assert client.evaluate(weights(model), told)[1]["top"].value == pytest.approx(model(DATA[:][0]).max().item())


def run_recipe(title):
    code = re.search(rf"(?s)### {title}\n.*?```python\n(.*?)```", (ROOT / "docs/python.md").read_text())[1]
    model = network()
    names = {"job": {"training": {"rounds": 3}}, "initial": weights(model), "fedra": fedra}
    exec(code, names := names | {"make_client": lambda _: Client(model, DATA, DATA)})
    return [record["metrics"]["loss"] for record in names["run"].rounds]


def test_the_tensorboard_recipe():
    losses = run_recipe("TensorBoard")
    assert [event.value for event in EventAccumulator("board").Reload().Scalars("loss")] == pytest.approx(losses)


def test_the_mlflow_recipe(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    import mlflow

    losses, run = run_recipe("MLflow"), mlflow.last_active_run().info.run_id
    assert [metric.value for metric in mlflow.MlflowClient().get_metric_history(run, "loss")] == losses
