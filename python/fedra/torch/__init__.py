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

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from .. import Context, Error, Sum, Weights
from ._batches import Passes, Secrecy, check_data, move, seeded, size_of_batch
from ._descent import Descent, default_loss, default_metrics
from ._private import People, fixed_norms, unchanged
from ._state import HALVES, check_module, hold_unsent_statistics, own_tensors, some, to_array, to_tensor

__all__ = ["Client", "buffers", "load", "weights"]

_Data: TypeAlias = Dataset[Any] | DataLoader[Any] | Sequence[Any]

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def weights(model: nn.Module, *, trainable_only: bool = False) -> Weights:
    """Copies of the module's parameters and persistent buffers, for `initial`.

    A tied tensor appears once, under its first name, and bfloat16 becomes float32. `trainable_only` keeps just the
    parameters that require gradients, and the buffers of the layers that own them.
    """
    return {name: to_array(name, tensor) for name, tensor in own_tensors(model, trainable_only).items()}


def buffers(model: nn.Module, *, trainable_only: bool = False) -> list[str]:
    """The names among `weights(model)` that are not parameters, such as BatchNorm's statistics, for `buffers`."""
    return [name for name, tensor in own_tensors(model, trainable_only).items() if not isinstance(tensor, nn.Parameter)]


def load(model: nn.Module, weights: Mapping[str, NDArray[Any]]) -> None:
    """Copies weights into the module, which keeps its devices and types.

    They must include every trainable parameter. If they do not fit, the module is left as it was.
    """
    tensors = own_tensors(model)
    if unknown := [name for name in weights if name not in tensors]:
        raise Error(f"the module has no tensor {some(unknown)}; it has {some(list(tensors))}")
    if missing := [name for name, tensor in tensors.items() if tensor.requires_grad and name not in weights]:
        raise Error(
            f"the weights lack the trainable {some(missing)}; "
            "add them to `initial`, or freeze them with requires_grad_(False)"
        )
    for name, array in weights.items():
        if array.shape != tensors[name].shape:
            raise Error(f"{name} has shape {array.shape}, but {tuple(tensors[name].shape)} in the module")
    with torch.no_grad():
        for name, array in weights.items():
            tensors[name].copy_(to_tensor(array))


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
        subject: For record-level privacy, whose each example of `train` is. By default each is a person of its own.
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
        subject: Sequence[Any] | None = None,
    ) -> None:
        check_module(model)
        check_data("train", train)
        if test is not None:
            check_data("test", test)
        elif metrics is not None:
            raise Error("`metrics` are measured on `test`, which was not given")
        if not callable(optimizer):
            raise Error("`optimizer` must make an optimiser, as the class torch.optim.AdamW does, and not be one")
        for name, function in (("loss", loss), ("metrics", metrics)):
            if function is not None and (not callable(function) or isinstance(function, type)):
                raise Error(f"`{name}` must be a function of (output, target), not {function!r}")
        if subject is not None and (isinstance(train, DataLoader) or len(subject) != len(train)):  # type: ignore[arg-type]
            raise Error("`subject` must have one entry for each example of `train`, which must be a Dataset")
        self._model, self._train, self._test, self._people = model, train, test, People(train, subject)
        self._loss, self._optimizer, self._metrics = loss, optimizer, metrics or default_metrics

    def fit(self, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[Weights, int, dict[str, float]]:
        """One round of local training: the new weights, the number of examples, and the mean loss."""
        load(self._model, weights)
        training = context.training
        loader = self._loader(self._train, training["batch_size"], shuffle=True)
        descent = Descent(self._model, weights, self._optimizer, context)
        passes = Passes(loader, training)
        seen, total = 0, 0.0
        with seeded(context.seed, self._model, loader), descent.turn(), _mode(self._model, True), torch.enable_grad():
            hold_unsent_statistics(self._model, weights)
            self._model.zero_grad()
            for batches in passes:
                # A step over several batches weighs them by size. Sizes are relative to the first batch's, which
                # keeps half-precision gradients in range and an ordinary step exact.
                first = examples = 0
                for batch in batches:
                    size = size_of_batch(batch)
                    first, examples = first or size, examples + size
                    loss = self._forward(batch)[0]
                    (loss * (size / first)).backward()
                    total += loss.item() * size
                descent.step(first / examples)
                seen += examples
        if seen == 0:
            return dict(weights), 0, {}
        tensors = own_tensors(self._model) | descent.masters
        trained = {name: to_array(name, tensors[name]).astype(old.dtype, copy=False) for name, old in weights.items()}
        metrics = {"loss": total / seen}
        if training.get("steps"):
            # The run's count of epochs comes from here, since only the client knows how much data it has.
            metrics["epochs"] = seen / passes.examples
        return trained, passes.examples, metrics

    def people(self) -> int:
        """For record-level privacy, the number of people in `train`. It refuses what cannot be made private."""
        if isinstance(self._train, DataLoader):
            raise Error(
                "record-level privacy draws its own secret batches, so `train` must be a Dataset, not a DataLoader"
            )
        if self._optimizer is not torch.optim.SGD:
            raise Error(
                "under record-level privacy Fedra takes the steps, so `optimizer` would go unused; leave it out, and "
                "set `training.momentum` or `aggregation.optimizer`"
            )
        fixed_norms(self._model)
        return len(self._people)

    @property
    def frozen(self) -> list[str]:
        """The tensors that have no gradient."""
        return [name for name, tensor in own_tensors(self._model).items() if not tensor.requires_grad]

    def gradients(self, weights: Mapping[str, NDArray[Any]], people: Sequence[int], context: Context) -> Weights:
        """For record-level privacy, each of these people's gradient, along a first axis."""
        load(self._model, weights)
        secrecy = Secrecy(context.secret_seed, self._model)
        with seeded(context.secret_seed, self._model), secrecy.drawing(), _mode(self._model, True):
            for layer in fixed_norms(self._model):
                layer.eval()
            with unchanged(self._model), torch.enable_grad():
                each = self._people.gradients(self._model, lambda batch, run: self._forward(batch, run)[0], people)
        return {name: gradient.numpy() for name, gradient in each.items()}

    def evaluate(self, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[int, dict[str, float | Sum]]:
        """The number of test examples, and the metrics over them."""
        if self._test is None:
            return 0, {}
        load(self._model, weights)
        loader = self._loader(self._test, context.training.get("batch_size", 32), shuffle=False)
        examples = 0
        means: dict[str, tuple[float, int]] = {}
        sums: dict[str, Any] = {}
        with seeded(context.seed, self._model, loader), _mode(self._model, False), torch.no_grad():
            for batch in loader:
                size = size_of_batch(batch)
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

    def _forward(self, batch: Any, run: Callable[..., Any] | None = None) -> tuple[Tensor, Any, Any]:
        """A batch's loss, output and target."""
        like, run = next(self._model.parameters()), run or self._model
        dtype = like.dtype if like.is_floating_point() else None
        if isinstance(batch, Mapping):
            # Labels keep their precision, which a half-precision module would otherwise round away.
            target: Any = {
                key: move(value, like.device, None if key == "labels" else dtype) for key, value in batch.items()
            }
            output = run(**target)
        else:
            parts = list(batch) if isinstance(batch, tuple | list) else [batch]
            output = run(*move(parts[:-1] or parts, like.device, dtype))
            if isinstance(output, Tensor) and output.dtype in HALVES:
                output = output.float()
            target = move(parts[-1], like.device, output.dtype if isinstance(output, Tensor) else None)
        loss = (self._loss or default_loss)(output, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise Error("the loss must be a tensor of one number, the mean over the batch")
        return loss, output, target


@contextmanager
def _mode(model: nn.Module, training: bool) -> Iterator[None]:
    before = [(layer, layer.training) for layer in model.modules()]
    model.train(training)
    try:
        yield
    finally:
        for layer, was_training in before:
            layer.training = was_training


def _to_figures(value: Any) -> NDArray[np.float64]:
    return np.asarray(value.cpu().double() if isinstance(value, Tensor) else value, dtype=np.float64)
