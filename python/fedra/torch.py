"""A PyTorch module and its data as a Fedra client.

run = fedra.simulate(
    job,
    lambda index: fedra.torch.Client(model, train[index], test[index]),
    clients=len(train),
    initial=fedra.torch.weights(model),
    buffers=fedra.torch.buffers(model),
)
fedra.torch.load(model, run.weights)
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, count, islice
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from . import Context, Error, Sum, Weights

__all__ = ["Client", "buffers", "load", "weights"]

_Data: TypeAlias = Dataset[Any] | DataLoader[Any] | Sequence[Any]

_HALVES = (torch.float16, torch.bfloat16)
_INTEGERS = (torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8)
_SENDABLE = (*_HALVES, *_INTEGERS, torch.float32, torch.float64, torch.bool)
_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def weights(model: nn.Module, *, trainable_only: bool = False) -> Weights:
    """Copies of the module's parameters and persistent buffers, for `initial`.

    A tied tensor appears once, under its first name, and bfloat16 becomes float32. `trainable_only` keeps just the
    parameters that require gradients, and the buffers of the layers that own them.
    """
    return {name: _to_array(name, tensor) for name, tensor in _tensors(model, trainable_only).items()}


def buffers(model: nn.Module, *, trainable_only: bool = False) -> list[str]:
    """The names among `weights(model)` that are not parameters, such as BatchNorm's statistics, for `buffers`."""
    return [name for name, tensor in _tensors(model, trainable_only).items() if not isinstance(tensor, nn.Parameter)]


def load(model: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    """Copies weights into the module, which keeps its devices and types.

    They must include every trainable parameter. If they do not fit, the module is left as it was.
    """
    tensors = _tensors(model)
    if unknown := [name for name in weights if name not in tensors]:
        raise Error(f"the module has no tensor {_some(unknown)}; it has {_some(list(tensors))}")
    if missing := [name for name, tensor in tensors.items() if tensor.requires_grad and name not in weights]:
        raise Error(
            f"the weights lack the trainable {_some(missing)}; "
            "add them to `initial`, or freeze them with requires_grad_(False)"
        )
    for name, array in weights.items():
        if array.shape != tensors[name].shape:
            raise Error(f"{name} has shape {array.shape}, but {tuple(tensors[name].shape)} in the module")
    with torch.no_grad():
        for name, array in weights.items():
            tensors[name].copy_(_to_tensor(array))


class Client:
    """Trains `model` on `train` as the job says, and scores it on `test`.

    It sends back the tensors that it is sent, so `initial` decides what travels. Every call starts by loading them,
    so simulated clients can share one module.

    Args:
        model: A module, on the device and in the precision in which it is to train.
        train, test: A `Dataset`, batched by the job's `batch_size`, or a `DataLoader`, which keeps its own batches.
            A batch `(*inputs, target)` runs as `model(*inputs)`. A dict runs as `model(**batch)` and is its own
            target, as is a lone tensor.
        loss: `loss(output, target)`, a batch's mean. By default cross-entropy, or for a dict the output's `loss`.
        optimizer: Called each round as `optimizer(parameters, lr=...)`, with the job's `momentum` and `weight_decay`
            as further keywords unless they are zero.
        metrics: `metrics(output, target)`, a test batch's means by name, or its totals wrapped in `fedra.Sum`. By
            default a classifier's accuracy. The loss is always reported.
    """

    algorithms = ("fedprox",)

    def __init__(
        self,
        model: nn.Module,
        train: _Data,
        test: _Data | None = None,
        *,
        loss: Callable[[Any, Any], Tensor] | None = None,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.SGD,
        metrics: Callable[[Any, Any], Mapping[str, Any]] | None = None,
    ) -> None:
        _check_module(model)
        _check_data("train", train)
        if test is not None:
            _check_data("test", test)
        elif metrics is not None:
            raise Error("`metrics` are measured on `test`, which was not given")
        if not callable(optimizer):
            raise Error("`optimizer` must make an optimiser, as the class torch.optim.AdamW does, and not be one")
        for name, function in (("loss", loss), ("metrics", metrics)):
            if function is not None and (not callable(function) or isinstance(function, type)):
                raise Error(f"`{name}` must be a function of (output, target), not {function!r}")
        self._model, self._train, self._test = model, train, test
        self._loss, self._optimizer, self._metrics = loss, optimizer, metrics or _accuracy

    def fit(self, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[Weights, int, dict[str, float]]:
        """One round of local training: the new weights, the number of examples, and the mean loss."""
        load(self._model, weights)
        training = context.training
        loader = self._loader(self._train, training["batch_size"], shuffle=True)
        descent = _Descent(self._model, weights, self._optimizer, context)
        passes = _Passes(loader, training)
        seen, total = 0, 0.0
        with _seeded(context.seed, self._model, loader), _mode(self._model, True), torch.enable_grad():
            _hold_unsent_statistics(self._model, weights)
            self._model.zero_grad()
            for batches in passes:
                # A step over several batches weighs them by size. Sizes are relative to the first batch's, which
                # keeps half-precision gradients in range and an ordinary step exact.
                first = examples = 0
                for batch in batches:
                    size = _batch_size(batch)
                    first, examples = first or size, examples + size
                    loss = self._forward(batch)[0]
                    (loss * (size / first)).backward()
                    total += loss.item() * size
                descent.step(first / examples)
                seen += examples
        if seen == 0:
            return dict(weights), 0, {}
        tensors = _tensors(self._model) | descent.masters
        trained = {name: _to_array(name, tensors[name]).astype(old.dtype, copy=False) for name, old in weights.items()}
        metrics = {"loss": total / seen}
        if training.get("steps"):
            # The run's count of epochs comes from here, since only the client knows how much data it has.
            metrics["epochs"] = seen / passes.examples
        return trained, passes.examples, metrics

    def evaluate(self, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[int, dict[str, float | Sum]]:
        """The number of test examples, and the metrics over them."""
        if self._test is None:
            return 0, {}
        load(self._model, weights)
        loader = self._loader(self._test, context.training["batch_size"], shuffle=False)
        examples = 0
        means: dict[str, tuple[float, int]] = {}
        sums: dict[str, Any] = {}
        with _seeded(context.seed, self._model, loader), _mode(self._model, False), torch.no_grad():
            for batch in loader:
                size = _batch_size(batch)
                examples += size
                loss, output, target = self._forward(batch)
                measured = self._metrics(output, target)
                if not isinstance(measured, Mapping):
                    raise Error(f"`metrics` must return a dict of numbers by name, not {type(measured).__name__}")
                for name, value in {"loss": loss, **measured}.items():
                    if isinstance(value, Sum):
                        sums[name] = sums.get(name, 0) + _to_figures(value.value)
                        continue
                    figures = _to_figures(value)
                    if figures.size != 1:
                        raise Error(f"the metric {name} must be one number, or totals wrapped in fedra.Sum")
                    total, weight = means.get(name, (0.0, 0))
                    means[name] = (total + figures.item() * size, weight + size)
        averaged = {name: total / weight for name, (total, weight) in means.items()}
        return examples, {**averaged, **{name: Sum(total) for name, total in sums.items()}}

    def _loader(self, data: Any, batch_size: int | str, shuffle: bool) -> DataLoader[Any]:
        if isinstance(data, DataLoader):
            return data
        rows = len(data)
        size = max(rows, 1) if batch_size == "full" else int(batch_size)
        # BatchNorm cannot train on a batch of one. Shuffling leaves out a different example each time.
        leftover = shuffle and rows > size and rows % size == 1
        drop_last = leftover and any(isinstance(layer, _BATCH_NORMS) for layer in self._model.modules())
        return DataLoader(data, batch_size=size, shuffle=shuffle and rows > 0, drop_last=drop_last)

    def _forward(self, batch: Any) -> tuple[Tensor, Any, Any]:
        """A batch's loss, output and target."""
        like = next(self._model.parameters())
        dtype = like.dtype if like.is_floating_point() else None
        if isinstance(batch, Mapping):
            # Labels keep their precision, which a half-precision module would otherwise round away.
            target: Any = {
                key: _move(value, like.device, None if key == "labels" else dtype) for key, value in batch.items()
            }
            output = self._model(**target)
        else:
            parts = list(batch) if isinstance(batch, tuple | list) else [batch]
            output = self._model(*_move(parts[:-1] or parts, like.device, dtype))
            if isinstance(output, Tensor) and output.dtype in _HALVES:
                output = output.float()
            target = _move(parts[-1], like.device, output.dtype if isinstance(output, Tensor) else None)
        loss = (self._loss or _default_loss)(output, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise Error("the loss must be a tensor of one number, the mean over the batch")
        return loss, output, target


class _Passes:
    """A round's steps, each as the batches whose mean gradient it follows."""

    def __init__(self, loader: DataLoader[Any], training: Mapping[str, Any]) -> None:
        self._loader, self._training = loader, training
        # Where the loader cannot tell its size, the first pass measures it.
        sampler: Any = loader.sampler
        self._is_sized = loader.batch_size is not None and hasattr(sampler, "__len__")
        self.examples = len(sampler) if self._is_sized else 0

    def __iter__(self) -> Iterator[Iterable[Any]]:
        if steps := self._training.get("steps"):
            return islice(self._steps(count()), steps)
        return self._steps(range(self._training["epochs"]))

    def _steps(self, epochs: Iterable[int]) -> Iterator[Iterable[Any]]:
        for epoch in epochs:
            batches = iter(self._loader) if epoch or self._is_sized else self._measured()
            first = next(batches, None)
            if first is None:
                if self.examples:
                    raise Error(
                        f"`train` has {self.examples} examples but gave no batch in epoch {epoch + 1}; "
                        "check the loader's drop_last, and that its dataset can be read more than once"
                    )
                return
            if self._training["batch_size"] == "full":
                yield chain([first], batches)
            else:
                yield from ([batch] for batch in chain([first], batches))

    def _measured(self) -> Iterator[Any]:
        for batch in self._loader:
            self.examples += _batch_size(batch)
            yield batch


class _Descent:
    """A round's optimiser, with FedProx's pull towards the round's starting weights.

    A half-precision parameter is stepped through a float32 master copy, since its own few digits would round most
    small steps to nothing.
    """

    def __init__(
        self,
        model: nn.Module,
        weights: Mapping[str, NDArray[Any]],
        optimizer: Callable[..., torch.optim.Optimizer],
        context: Context,
    ) -> None:
        self._parameters = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        if not self._parameters:
            raise Error("the module has no parameter that requires gradients, so there is nothing to train")
        self.masters: dict[str, Tensor] = dict(self._parameters)
        for name, parameter in self._parameters.items():
            if parameter.dtype in _HALVES:
                master = _to_tensor(weights[name]).to(parameter.device, torch.float32, copy=True)
                self.masters[name] = master.requires_grad_()
        training = context.training
        self._mu = training["proximal_mu"] if training["algorithm"] == "fedprox" else 0.0
        self._anchors = {name: master.detach().clone() for name, master in self.masters.items() if self._mu}
        options = {key: training[key] for key in ("momentum", "weight_decay") if training.get(key)}
        options["lr"] = context.learning_rate
        try:
            self._optimizer = optimizer(list(self.masters.values()), **options)
        except TypeError as error:
            raise Error(f"`optimizer` must take parameters and the job's settings, {options}: {error}") from error

    @torch.no_grad()
    def step(self, scale: float) -> None:
        """Follows the accumulated gradients times `scale`, and clears them."""
        for name, parameter in self._parameters.items():
            master, gradient = self.masters[name], parameter.grad
            parameter.grad = None
            if gradient is not None:
                gradient = gradient.to(master.dtype)
                gradient = gradient if scale == 1 else gradient * scale
            if self._mu:
                pull = self._mu * (master - self._anchors[name])
                gradient = pull if gradient is None else pull + gradient
            master.grad = gradient
        self._optimizer.step()
        for name, parameter in self._parameters.items():
            master = self.masters[name]
            master.grad = None
            if master is not parameter:
                parameter.copy_(master)


def _default_loss(output: Any, target: Any) -> Tensor:
    if isinstance(target, Mapping):
        loss: Tensor | None = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
        if loss is None:
            raise Error("the module's output has no `loss`; put `labels` in the batch, or pass `loss`")
        return loss
    # Cross-entropy accepts one output or real targets too, and would then silently learn nothing useful.
    if not _is_classification(output, target):
        raise Error(
            "the default loss, cross-entropy, needs a score for each of two or more classes and integer targets; "
            "pass another, such as loss=torch.nn.MSELoss()"
        )
    return nn.functional.cross_entropy(output, target.long())


def _accuracy(output: Any, target: Any) -> dict[str, Tensor]:
    if not _is_classification(output, target) or target.ndim != 1:
        return {}
    return {"accuracy": (output.argmax(1) == target).cpu().double().mean()}


def _is_classification(output: Any, target: Any) -> bool:
    if not (isinstance(output, Tensor) and isinstance(target, Tensor)):
        return False
    return target.dtype in _INTEGERS and output.ndim == target.ndim + 1 and output.shape[1] > 1


def _tensors(model: nn.Module, trainable_only: bool = False) -> dict[str, Tensor]:
    """The module's own parameters and persistent buffers, each once."""
    _check_module(model)
    kept = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    parameters = dict(model.named_parameters())
    if trainable_only:
        parameters = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
        if not parameters:
            raise Error("the module has no parameter that requires gradients")
        trained = (layer for layer in model.modules() if any(p.requires_grad for p in layer.parameters(recurse=False)))
        kept &= {id(buffer) for layer in trained for buffer in layer.buffers(recurse=False)}
    tensors: dict[str, Tensor] = {**parameters, **{n: b for n, b in model.named_buffers() if id(b) in kept}}
    if lazy := [name for name, tensor in tensors.items() if nn.parameter.is_lazy(tensor)]:
        raise Error(f"{_some(lazy)} has no shape yet; run one batch through the module first")
    return tensors


def _hold_unsent_statistics(model: nn.Module, sent: Mapping[str, Any]) -> None:
    """Stops running statistics that do not travel from drifting apart, or passing between simulated clients."""
    for prefix, layer in model.named_modules():
        if getattr(layer, "track_running_stats", False) and f"{prefix}.running_mean".lstrip(".") not in sent:
            layer.eval()


@contextmanager
def _mode(model: nn.Module, training: bool) -> Iterator[None]:
    before = [(layer, layer.training) for layer in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for layer, was_training in before:
            layer.training = was_training


@contextmanager
def _seeded(seed: int, model: nn.Module, loader: DataLoader[Any]) -> Iterator[None]:
    """Seeds all that shuffling, dropout and augmentation draw on, and puts it back afterwards."""
    owners = (loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None))
    generators = [torch.default_generator, *(getattr(owner, "generator", None) for owner in owners)]
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        for offset, generator in enumerate(generators):
            if isinstance(generator, torch.Generator):
                undo.callback(generator.set_state, generator.get_state())
                generator.manual_seed(seed + offset)
        # torch.manual_seed would also reseed the devices that this module is not on.
        for device in {parameter.device for parameter in model.parameters()}:
            if device.type != "cpu":
                backend = getattr(torch, device.type)
                undo.callback(backend.set_rng_state, backend.get_rng_state(device), device)
                backend.set_rng_state(torch.Generator(device).manual_seed(seed).get_state(), device)
        yield


def _move(value: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """`value` with its tensors on `device`, and the real ones as `dtype`."""
    if isinstance(value, Tensor):
        return value.to(device, dtype if value.is_floating_point() else None)
    if isinstance(value, Mapping):
        return {key: _move(item, device, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_move(item, device, dtype) for item in value)
    return value.to(device) if hasattr(value, "to") else value


def _batch_size(batch: Any) -> int:
    def sizes(value: Any) -> Iterator[int]:
        if isinstance(value, Tensor) and value.ndim > 0:
            yield len(value)
        elif isinstance(value, Mapping):
            yield from chain.from_iterable(map(sizes, value.values()))
        elif isinstance(value, tuple | list):
            # The target first: inputs may be packed, or have time as their first axis.
            yield from chain.from_iterable(map(sizes, reversed(value)))

    size = next(sizes(batch), 0)
    if size == 0:
        raise Error("a batch must hold a tensor with a row for each example, alone or in a tuple or dict")
    return size


def _to_array(name: str, tensor: Tensor) -> NDArray[Any]:
    if tensor.dtype not in _SENDABLE:
        raise Error(f"{name} is {tensor.dtype}, which cannot be sent; freeze it and use trainable_only=True")
    dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
    return tensor.detach().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format).numpy()


def _to_tensor(array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def _to_figures(value: Any) -> NDArray[np.float64]:
    return np.asarray(value.cpu().double() if isinstance(value, Tensor) else value, dtype=np.float64)


def _check_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"`model` must be a torch.nn.Module, not {type(model).__name__}")


def _check_data(name: str, data: object) -> None:
    if isinstance(data, IterableDataset):
        raise Error(f"`{name}` is an IterableDataset, which cannot be shuffled here; wrap it in a DataLoader")
    is_dataset = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if not isinstance(data, DataLoader) and (not is_dataset or isinstance(data, tuple | str | Mapping)):
        raise Error(
            f"`{name}` must be a Dataset or a DataLoader, not {type(data).__name__}; "
            "torch.utils.data.TensorDataset(inputs, targets) makes one from tensors"
        )


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
