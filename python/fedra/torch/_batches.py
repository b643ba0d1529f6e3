"""A round's batches: their order, their randomness and their device."""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset

from .. import Error

# Where the Mersenne twister lies in the state of PyTorch's CPU generator, as 64-bit words.
_TWISTER_OFFSET, _TWISTER_WORDS = 24, 624

# One pass over a loader.
Batches = Callable[[DataLoader[Any]], Iterator[Any]]


class Passes:
    """A round's steps, each as the batches whose mean gradient it follows."""

    def __init__(self, loader: DataLoader[Any], training: Mapping[str, Any], batches: Batches) -> None:
        self._training, self._batches = training, functools.partial(batches, loader)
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
            batches = self._batches() if epoch or self._is_sized else self._measured()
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
        for batch in self._batches():
            self.examples += size_of_batch(batch)
            yield batch


@contextmanager
def seeded(seed: int, model: nn.Module, loader: DataLoader[Any] | None = None) -> Iterator[None]:
    """Seeds all that shuffling, dropout and augmentation draw on, and puts it back afterwards."""
    owners = () if loader is None else (loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None))
    generators = [torch.default_generator, *(getattr(owner, "generator", None) for owner in owners)]
    with ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(divmod(seed, 2**32) if seed >> 32 else seed)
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


class Secrecy:
    """PyTorch's generators on a stream of their own, which the job's seed does not give away."""

    def __init__(self, secret_seed: int, model: nn.Module) -> None:
        devices = {parameter.device for parameter in model.parameters()}
        self._devices = [device for device in devices if device.type != "cpu"]
        self._states = [
            _cpu_state(secret_seed),
            *(torch.Generator(device).manual_seed(secret_seed).get_state() for device in self._devices),
        ]

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Goes on with the secret stream, and then with the one that it interrupted."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        cpu, *others = self._states
        self._states = [torch.get_rng_state()]
        torch.set_rng_state(cpu)
        for device, state in zip(self._devices, others, strict=True):
            backend = getattr(torch, device.type)
            self._states.append(backend.get_rng_state(device))
            backend.set_rng_state(state, device)


def _cpu_state(seed: int) -> Tensor:
    """`manual_seed` keeps only 32 bits on the CPU, few enough to try them all. So the twister's words are set too."""
    state = torch.Generator().manual_seed(seed).get_state()
    words = np.random.default_rng(seed).integers(2**32, size=_TWISTER_WORDS, dtype=np.uint64).view(np.uint8)
    state[_TWISTER_OFFSET : _TWISTER_OFFSET + len(words)] = torch.from_numpy(words)
    return state


def move(value: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """`value` with its tensors on `device`, and the real ones as `dtype`."""
    if isinstance(value, Tensor):
        return value.to(device, dtype if value.is_floating_point() else None)
    if isinstance(value, Mapping):
        return {key: move(item, device, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(move(item, device, dtype) for item in value)
    return value.to(device) if hasattr(value, "to") else value


def size_of_batch(batch: Any) -> int:
    def sizes(value: Any) -> Iterator[int]:
        if isinstance(value, Tensor) and value.ndim > 0:
            yield len(value)
        elif isinstance(value, Mapping):
            yield from chain.from_iterable(map(sizes, value.values()))
        elif isinstance(value, tuple | list):
            # The target first: inputs may be packed, or have time as their first axis.
            yield from chain.from_iterable(map(sizes, reversed(value)))

    size = next(sizes(batch), None)
    if size is None:
        raise Error("a batch must hold a tensor with a row for each example, alone or in a tuple or dict")
    return size


def check_data(name: str, data: object) -> None:
    if isinstance(data, IterableDataset):
        raise Error(f"`{name}` is an IterableDataset, which cannot be shuffled here; wrap it in a DataLoader")
    is_dataset = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    if not isinstance(data, DataLoader) and (not is_dataset or isinstance(data, tuple | str | Mapping)):
        raise Error(
            f"`{name}` must be a Dataset or a DataLoader, not {type(data).__name__}; "
            "torch.utils.data.TensorDataset(inputs, targets) makes one from tensors"
        )
