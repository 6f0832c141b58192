"""Following a NaN or an infinity back to where it began."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from resight.errors import some_of
from resight.findings import Finding

_SLOWER = "Lower the learning rate (--lr)"
_GRADIENT = f"{_SLOWER}, or look for a root, a logarithm or a division near 0."


def trace(
    model: nn.Module,
    inputs: Tensor | None,
    embeddings: Tensor | None,
    values: Mapping[str, Tensor],
    step: int,
) -> Finding:
    """For a step that went wrong, before the optimiser has acted on it. `values` are its terms."""
    if inputs is not None and not _is_sound(inputs):
        rows = (~inputs.isfinite()).reshape(len(inputs), -1).any(1).nonzero()[:, 0].tolist()
        source, fix = f"the input, in row {some_of(rows)} of the batch", "Mend or drop those rows."
    elif name := next((n for n, p in model.named_parameters() if not _is_sound(p)), None):
        source, fix = f"the weights {name}, which an earlier gradient spoilt", _GRADIENT
    elif inputs is not None and (layer := _first_unsound_layer(model, inputs)):
        source = f"the layer {layer}, whose input was finite"
        fix = f"{_SLOWER}, scale the inputs down, or train in float32."
    elif not _is_sound(embeddings):
        source = "the model or its input, since the embeddings were not finite"
        fix = "Pass inputs= to find the layer. In half precision, look for an overflow."
    elif terms := [name for name, value in values.items() if not _is_sound(value)]:
        source, fix = f"the loss ({some_of(terms)})", "Check that term's options and its weight."
    else:
        source, fix = "the gradient, while the loss was finite", _GRADIENT
    verdict = f"The numbers stopped being finite at step {step}."
    return Finding("non-finite", verdict, f"It began in {source}.", fix, step)


def _is_sound(values: Any) -> bool:
    return not isinstance(values, Tensor) or bool(values.isfinite().all())


@torch.no_grad()
def _first_unsound_layer(model: nn.Module, inputs: Tensor) -> str | None:
    """By a second pass, which leaves no trace in the model or the random state."""
    names = {layer: name or "model" for name, layer in model.named_modules()}
    unsound: list[str] = []

    def check(layer: nn.Module, _: Any, output: Any) -> None:
        if not _is_sound(output):
            unsound.append(f"{names[layer]} ({type(layer).__name__})")

    hooks = [layer.register_forward_hook(check) for layer in names]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        with torch.random.fork_rng(devices=[inputs.device] if inputs.is_cuda else []):
            model(inputs)
    finally:
        for hook in hooks:
            hook.remove()
        for buffer, values in buffers:
            buffer.copy_(values)
    return next(iter(unsound), None)
