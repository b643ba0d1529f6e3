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

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from .. import Context, Error, Max, Min, Sum, Weights
from . import _optimizer
from ._batches import Passes, Secrecy, check_data, move, seeded, size_of_batch
from ._descent import Descent, default_loss, default_metrics
from ._private import People, fixed_norms, unchanged
from ._state import HALVES, check_module, hold_unsent_statistics, own_tensors, some, to_array, to_tensor

__all__ = ["Client", "buffers", "load", "weights"]

_Data: TypeAlias = Dataset[Any] | DataLoader[Any] | Sequence[Any]

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_TRAINING_KEYS = ("batch_size", "epochs", "steps", "momentum", "weight_decay")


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
            as further keywords unless they are zero. `parameters.named` has them by name.
        metrics: `metrics(output, target)`, a test batch's means by name, or figures wrapped in `fedra.Sum`, `Max`
            or `Min`. By default a classifier's accuracy. The loss is always reported.
        subject: For record-level privacy, whose each example of `train` is. By default each is a person of its own.
        batch: Turns each batch into one of the forms above, as in `lambda batch: (batch["image"], batch["label"])`.
        max_grad_norm: Scales each step's gradient down to this L2 norm.
        autocast: `torch.bfloat16` or `torch.float16`, for the forward pass under `torch.autocast`.
        keep_optimizer: Keeps the optimiser's state, such as Adam's moments, from round to round.
    """

    algorithms: tuple[str, ...] = ("fedprox", "fednova", "scaffold")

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
        batch: Callable[[Any], Any] | None = None,
        max_grad_norm: float | None = None,
        autocast: torch.dtype | None = None,
        keep_optimizer: bool = False,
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
        if max_grad_norm is not None and not max_grad_norm > 0:
            raise Error(f"`max_grad_norm` must be above 0, not {max_grad_norm!r}")
        if autocast is not None and autocast not in HALVES:
            raise Error(f"`autocast` must be torch.bfloat16 or torch.float16, not {autocast!r}")
        if batch is not None and not callable(batch):
            raise Error(f"`batch` must be a function of one batch, not {batch!r}; the job's `batch_size` sets its size")
        self._batch = batch or (lambda batch: batch)
        self._max_grad_norm, self._autocast, self._keeps_optimizer = max_grad_norm, autocast, keep_optimizer
        self._model, self._train, self._test, self._people = model, train, test, People(train, subject)
        self._loss, self._optimizer, self._metrics = loss, optimizer, metrics or default_metrics

    def fit(self, weights: Mapping[str, NDArray[Any]], context: Context) -> tuple[Weights, int, dict[str, float]]:
        """One round of local training: the new weights, the number of examples, and the mean loss."""
        load(self._model, weights)
        context = _configured(context)
        training = context.training
        counts_steps = training["algorithm"] in ("fednova", "scaffold")
        loader = self._loader(self._train, training["batch_size"], shuffle=True)
        descent = Descent(self._model, weights, self._optimizer, context, self._max_grad_norm, self._autocast)
        if counts_steps and (self._keeps_optimizer or not _is_jobs_sgd(descent.optimizer, context)):
            raise Error(
                f"{training['algorithm']} reads a client's gradients off the job's own steps of SGD, so it takes no "
                "other `optimizer`, rate or momentum, and no `keep_optimizer`"
            )
        if self._keeps_optimizer:
            _optimizer.restore(descent.optimizer, context.state)
        # To skip an empty batch would tell that it was empty, which an optimiser's own noise must hide.
        passes = Passes(loader, training, lambda loader: self._batches(loader, keeps_empty=descent.adds_noise))
        seen, total = 0, 0.0
        with seeded(context.seed, self._model, loader), descent.turn(), _mode(self._model, True), torch.enable_grad():
            hold_unsent_statistics(self._model, weights)
            self._model.zero_grad()
            for batches in passes:
                # A step over several batches weighs them by size. Sizes are relative to the first batch's, which
                # keeps half-precision gradients in range and an ordinary step exact.
                first = examples = 0
                descent.begin_step()
                for batch in batches:
                    size = size_of_batch(batch)
                    first, examples = first or size, examples + size
                    loss = self._forward(batch)[0]
                    descent.backward(loss * (size / first) if first else loss)
                    total += loss.item() * size if size else 0
                descent.step(first / examples if examples else 1)
                seen += examples
        metrics: dict[str, float] = {"steps": descent.steps} if counts_steps else {}
        if seen == 0 and descent.steps == 0:
            return dict(weights), 0, metrics
        if self._keeps_optimizer:
            _optimizer.keep(descent.optimizer, context.state)
        tensors = own_tensors(self._model) | descent.masters
        trained = {name: to_array(name, tensors[name]).astype(old.dtype, copy=False) for name, old in weights.items()}
        metrics["loss"] = total / max(seen, 1)
        if training.get("steps"):
            # The run's count of epochs comes from here, since only the client knows how much data it has.
            metrics["epochs"] = seen / max(passes.examples, 1)
        return trained, passes.examples, metrics

    def people(self) -> int:
        """For record-level privacy, the number of people in `train`. It refuses what cannot be made private."""
        if isinstance(self._train, DataLoader):
            raise Error(
                "record-level privacy draws its own secret batches, so `train` must be a Dataset, not a DataLoader"
            )
        if self._optimizer is not torch.optim.SGD or self._keeps_optimizer or self._max_grad_norm:
            raise Error(
                "under record-level privacy Fedra takes the steps, so `optimizer`, `keep_optimizer` and "
                "`max_grad_norm` would go unused; leave them out, and set `training.momentum`, "
                "`aggregation.optimizer` or `privacy.clip`"
            )
        fixed_norms(self._model)
        return len(self._people)

    @property
    def frozen(self) -> list[str]:
        """The tensors that have no gradient."""
        return [name for name, tensor in own_tensors(self._model).items() if not tensor.requires_grad]

    def gradients(self, weights: Mapping[str, NDArray[Any]], people: Sequence[int], context: Context) -> Weights:
        """For record-level privacy, each of these people's gradient, along a first axis."""
        _warn_of_unused(context)
        load(self._model, weights)
        secrecy = Secrecy(context.secret_seed, self._model)
        with seeded(context.secret_seed, self._model), secrecy.drawing(), _mode(self._model, True):
            for layer in fixed_norms(self._model):
                layer.eval()
            with unchanged(self._model), torch.enable_grad():
                each = self._people.gradients(
                    self._model, lambda batch, run: self._forward(self._batch(batch), run)[0], people
                )
        return {name: gradient.numpy() for name, gradient in each.items()}

    def evaluate(
        self, weights: Mapping[str, NDArray[Any]], context: Context
    ) -> tuple[int, dict[str, float | Sum | Max | Min]]:
        """The number of test examples, and the metrics over them."""
        if self._test is None:
            return 0, {}
        load(self._model, weights)
        loader = self._loader(self._test, _configured(context).training.get("batch_size", 32), shuffle=False)
        examples = 0
        means: dict[str, tuple[float, int]] = {}
        sums: dict[str, Any] = {}
        extremes: dict[str, Max | Min] = {}
        with seeded(context.seed, self._model, loader), _mode(self._model, False), torch.no_grad():
            for batch in self._batches(loader):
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
                    if isinstance(value, Max | Min):
                        pick = np.fmax if isinstance(value, Max) else np.fmin
                        extremes[name] = type(value)(pick(float(value.value), float(extremes.get(name, value).value)))
                        continue
                    figures = _to_figures(value)
                    if figures.size != 1:
                        raise Error(f"the metric {name} must be one number, or totals wrapped in fedra.Sum")
                    total, weight = means.get(name, (0.0, 0))
                    means[name] = (total + figures.item() * size, weight + size)
        averaged = {name: total / weight for name, (total, weight) in means.items()}
        return examples, {**averaged, **extremes, **{name: Sum(total) for name, total in sums.items()}}

    def _batches(self, loader: DataLoader[Any], keeps_empty: bool = False) -> Iterator[Any]:
        return (batch for batch in map(self._batch, loader) if keeps_empty or size_of_batch(batch))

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
        precision = torch.autocast(like.device.type, self._autocast) if self._autocast else nullcontext()
        if isinstance(batch, Mapping):
            # Labels keep their precision, which a half-precision module would otherwise round away.
            target: Any = {
                key: move(value, like.device, None if key == "labels" else dtype) for key, value in batch.items()
            }
            with precision:
                output = run(**target)
        else:
            parts = list(batch) if isinstance(batch, tuple | list) else [batch]
            with precision:
                output = run(*move(parts[:-1] or parts, like.device, dtype))
            if isinstance(output, Tensor) and output.dtype in HALVES:
                output = output.float()
            target = move(parts[-1], like.device, output.dtype if isinstance(output, Tensor) else None)
        loss = (self._loss or default_loss)(output, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise Error("the loss must be a tensor of one number, the mean over the batch")
        return loss, output, target


def _configured(context: Context) -> Context:
    """The context with its `config`'s batch size, where a pass still covers every example.

    A site's approval does not cover what `configure` returns, and the other keys could make an update one person's.
    """
    size = None if context.training.get("steps") else context.config.get("batch_size")
    _warn_of_unused(context, used="batch_size" if size is not None else None)
    if size is None:
        return context
    if size != "full" and not (isinstance(size, int) and size >= 1):
        raise Error(f'`batch_size` in `config` must be a whole number of at least 1, or "full", not {size!r}')
    return dataclasses.replace(context, training={**context.training, "batch_size": size})


def _warn_of_unused(context: Context, used: str | None = None) -> None:
    for key in _TRAINING_KEYS:
        if key != used and context.config.get(key, context.training.get(key)) != context.training.get(key):
            warnings.warn(f"`{key}` in `config` is not used; the job's `training` holds", stacklevel=1)


def _is_jobs_sgd(optimizer: Any, context: Context) -> bool:
    expected = (context.learning_rate, context.training.get("momentum", 0), 0, False)
    return type(optimizer) is torch.optim.SGD and all(
        (it["lr"], it["momentum"], it["dampening"], it["nesterov"]) == expected for it in optimizer.param_groups
    )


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
