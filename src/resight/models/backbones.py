"""The body of a network: a small CNN, an MLP, or any timm model."""

from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from resight.errors import InputError

SMALL, MLP = "small", "mlp"


class Backbone(NamedTuple):
    """A module from normalised input to features, and the input's mean and std, out of 1."""

    module: nn.Module
    mean: tuple[float, ...] = (0.5, 0.5, 0.5)
    std: tuple[float, ...] = (0.25, 0.25, 0.25)


def create_backbone(
    name: str, shape: tuple[int, ...], pretrained: bool = False, weights: str | None = None
) -> Backbone:
    if (name == MLP) != (len(shape) == 1):
        kind = "vectors" if len(shape) == 1 else "images"
        raise InputError(
            f"The backbone {name!r} does not take {kind}; {MLP!r} is the one for vectors."
        )
    if name not in (SMALL, MLP):
        return _from_timm(name, shape, pretrained, weights)
    if weights:
        raise InputError(f"weights is for timm backbones; {name!r} always starts afresh.")
    return Backbone(_small_cnn() if name == SMALL else _mlp(shape[0]))


def freeze(backbone: nn.Module, share: float) -> list[nn.Module]:
    """Stop the first layers from learning. Returns them, to be kept in eval mode."""
    layers = [m for m in backbone.modules() if next(m.parameters(recurse=False), None) is not None]
    frozen = layers[: round(share * len(layers))]
    for layer in frozen:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
    return [layer for layer in frozen if next(layer.buffers(recurse=False), None) is not None]


def _small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for (inputs, outputs), stride in zip(
        pairwise([3, 16, 32, 48, 96, 96]), [2, 2, 1, 2, 1], strict=True
    ):
        kernel = 5 if inputs == 3 else 3
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    # A grid, not one average: in small images, where a mark lies is much of what tells them apart.
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(4), nn.Flatten())


def _mlp(width: int) -> nn.Module:
    return _Skip(
        nn.Linear(width, 512, bias=False),
        nn.BatchNorm1d(512),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(512, width),
    )


class _Skip(nn.Sequential):
    """Adds its layers' output to its input. It starts at 0, so untrained it changes nothing."""

    def __init__(self, *layers: nn.Module):
        super().__init__(*layers)
        for parameter in layers[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, input: Any) -> Any:
        return input + super().forward(input)


def _from_timm(name: str, size: tuple[int, ...], pretrained: bool, weights: str | None) -> Backbone:
    import timm  # takes seconds, which the other backbones need not wait for

    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        close = timm.list_models(f"*{architecture[:6]}*")[:3]
        hint = f" Similar names: {', '.join(close)}." if close else ""
        raise InputError(
            f"Unknown backbone {name!r}: give {SMALL!r}, {MLP!r} or a timm model.{hint}"
        )
    options: dict[str, Any] = {"num_classes": 0, "pretrained": pretrained or bool(weights)}
    if weights:
        if not Path(weights).is_file():
            raise InputError(f"There is no weights file at {weights}.")
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": False}
    try:
        settings = timm.models.get_pretrained_cfg(name)
        if settings and settings.fixed_input_size:
            options["img_size"] = size
        model = timm.create_model(name, **options)
    except Exception as error:  # the hub's client, the file readers and timm each have their own
        source = (
            f"the weights in {weights}"
            if weights
            else "its published weights"
            if pretrained
            else "random weights"
        )
        raise InputError(
            f"Cannot build {name} with {source}: {str(error).strip().partition(chr(10))[0]}\n"
            f"Without a network, give --weights FILE, --no-pretrained or --backbone {SMALL}."
        ) from error
    data = timm.data.resolve_model_data_config(model)
    return Backbone(model, tuple(data["mean"]), tuple(data["std"]))
