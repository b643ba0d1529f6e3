"""Each person's gradient, for record-level privacy. Sampling, clipping and noise are the extension's."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset, default_collate

from .. import Error
from ._state import some

# From a batch, and the function that stands for the module, to the loss.
Loss = Callable[[Any, Callable[..., Any]], Tensor]


class People:
    """The examples of each person."""

    def __init__(self, data: Any, subject: Sequence[Any] | None) -> None:
        self._data, self._can_vectorise = data, True
        self._examples: list[list[int]] | None = None
        if subject is not None:
            grouped: dict[Any, list[int]] = {}
            # A tensor's elements are never equal as keys, so each would be a person.
            for place, person in enumerate(subject.tolist() if hasattr(subject, "tolist") else subject):
                person = person.item() if hasattr(person, "item") else person
                if person is None or person != person:
                    raise Error(f"`subject` is missing for example {place}; each must say whose it is")
                grouped.setdefault(person, []).append(place)
            self._examples = list(grouped.values())

    def __len__(self) -> int:
        return len(self._data if self._examples is None else self._examples)

    def gradients(self, model: nn.Module, loss: Loss, people: Sequence[int]) -> dict[str, Tensor]:
        """By name, each person's mean over their examples."""
        if self._examples is None:
            return self._of_examples(model, loss, list(people))
        own = [self._examples[person] for person in people]
        owners = torch.tensor([place for place, examples in enumerate(own) for _ in examples])
        examples, shares = [it for examples in own for it in examples], 1 / owners.bincount()[owners]
        means: dict[str, Tensor] = {}
        for start in range(0, len(examples), len(people)):
            chunk = slice(start, start + len(people))
            for name, each in self._of_examples(model, loss, examples[chunk]).items():
                if name not in means:
                    means[name] = torch.zeros(len(people), *each.shape[1:])
                means[name].index_add_(0, owners[chunk], each * shares[chunk].view(-1, *[1] * (each.ndim - 1)))
        return means

    def _of_examples(self, model: nn.Module, loss: Loss, examples: list[int]) -> dict[str, Tensor]:
        trained = {name: tensor for name, tensor in model.named_parameters() if tensor.requires_grad}
        gradients = None
        if self._can_vectorise:
            try:
                gradients = self._vectorised(model, trained, loss, examples)
            except Exception:
                # Examples of unequal shape, or code that branches on a value. A true fault shows again in the loop.
                self._can_vectorise = False
        if gradients is None:
            losses = (loss(default_collate([self._data[example]]), model) for example in examples)
            each = [torch.autograd.grad(it, list(trained.values()), materialize_grads=True) for it in losses]
            gradients = {name: torch.stack([own[at].to_dense() for own in each]) for at, name in enumerate(trained)}
        return {name: gradient.to("cpu", torch.float32) for name, gradient in gradients.items()}

    def _vectorised(self, model: nn.Module, trained: dict[str, Any], loss: Loss, examples: list[int]) -> Any:
        def alone(parameters: dict[str, Tensor], example: Any) -> Tensor:
            def run(*inputs: Any, **keywords: Any) -> Any:
                return torch.func.functional_call(model, parameters, inputs, keywords)

            return loss(example, run).reshape(())

        if type(self._data) is TensorDataset:
            batches = [tensor[examples].unsqueeze(1) for tensor in self._data.tensors]
        else:
            batches = default_collate([default_collate([self._data[example]]) for example in examples])
        with warnings.catch_warnings(), torch.no_grad():
            warnings.filterwarnings("ignore", "There is a performance drop")
            each = torch.func.vmap(torch.func.grad(alone), in_dims=(None, 0), randomness="different")
            return each({name: tensor.detach() for name, tensor in trained.items()}, batches)


def fixed_norms(model: nn.Module) -> list[nn.Module]:
    """The layers that normalise by stored statistics. It refuses one that would learn them, or mix examples."""
    norms = {
        name or "the module": layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(layer, "track_running_stats", False)
    }
    learning = [
        name
        for name, layer in norms.items()
        if not layer.track_running_stats or {it.requires_grad for it in layer.parameters()} != {False}
    ]
    if learning:
        raise Error(
            f"record-level privacy rules out BatchNorm and running statistics, as in {some(learning)}: they mix "
            "people's examples. Use GroupNorm or LayerNorm, or freeze a pretrained layer with requires_grad_(False)"
        )
    return list(norms.values())


@contextmanager
def unchanged(model: nn.Module) -> Iterator[None]:
    """Refuses a module that writes to its own tensors. That would carry one person's data into another's gradient."""
    before = {name: (tensor, tensor._version) for name, tensor in model.named_parameters()}
    buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
    yield
    changed = [name for name, (tensor, version) in before.items() if tensor._version != version]
    changed += [
        name
        for name, buffer in model.named_buffers()
        if name not in buffers or not (buffer.equal(buffers[name]) or buffer.isnan().all())
    ]
    if changed:
        raise Error(
            f"record-level privacy rules out a module that changes {some(changed)} as it runs, which mixes people's "
            "examples; make that tensor constant, or use a layer without it"
        )
