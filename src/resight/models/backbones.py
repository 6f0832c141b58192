"""The body of a network: one of ours, any timm model, or the user's own."""

from contextlib import suppress
from copy import deepcopy
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, NamedTuple

from torch import nn

from resight.config.backbones import (
    FROM_SCRATCH,
    IN_PYTHON,
    LEAN,
    MEDIUM,
    MLP,
    MOBILENET,
    SMALL,
    OwnBackbone,
    is_from_a_hub,
    is_own,
)
from resight.errors import InputError, some_of
from resight.importing import import_named
from resight.models.architecture import Architecture
from resight.models.weights import load_weights

_CHANNELS = {SMALL: [16, 32, 48, 96, 96], MEDIUM: [24, 48, 64, 128, 128]}


class Backbone(NamedTuple):
    """A module from normalised input to features, and the input's mean and std, out of 1."""

    module: nn.Module
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # ImageNet's
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    timm_model: tuple[str, dict[str, Any]] | None = None


def create_backbone(
    architecture: Architecture, pretrained: bool, weights: str | None, own: OwnBackbone | None
) -> Backbone:
    name, shape = architecture.backbone, architecture.shape
    if weights and name in FROM_SCRATCH:
        raise InputError(f"weights is for timm's backbones or your own. For {name}: --start-from.")
    if is_own(name):
        backbone = Backbone(_own(name, own))
    elif name in FROM_SCRATCH:
        backbone = Backbone(_mlp(shape[0]) if name == MLP else _small_cnn(_CHANNELS[name]))
    else:
        source = MOBILENET if name == LEAN else name
        backbone = _from_timm(source, architecture, pretrained and not weights)
    if weights:
        load_weights(backbone.module, weights, name)
    if name == LEAN:
        backbone = backbone._replace(module=_without_last_stage(backbone.module))
    if architecture.last_stride == 1:
        _drop_last_stride(backbone.module, name)
    for layer in backbone.module.modules():
        if isinstance(layer, nn.Hardswish):
            layer.inplace = False  # autograd would first copy the input
    return backbone


def freeze(backbone: nn.Module, share: float, depthwise: bool = False) -> list[nn.Module]:
    """Stop the first layers from learning. Returns those to be kept in eval mode."""
    layers = [m for m in backbone.modules() if next(m.parameters(recurse=False), None) is not None]
    frozen = layers[: round(share * len(layers))]
    if depthwise:
        frozen += [
            m
            for m in layers
            if isinstance(m, nn.Conv2d) and m.groups == m.in_channels and m.kernel_size[1] > 3
        ]
    for layer in frozen:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
    return [layer for layer in frozen if next(layer.buffers(recurse=False), None) is not None]


def _own(name: str, given: OwnBackbone | None) -> nn.Module:
    """A name that is only in a file is never imported: that would let the file run code."""
    if given is None:
        how = "pass it as backbone=" if name == IN_PYTHON else f"give --backbone {name}"
        raise InputError(f"The backbone is code, which no file may call up. To use it, {how}.")
    source = import_named(given) if isinstance(given, str) else given
    module = source if isinstance(source, nn.Module) or not callable(source) else source()
    if not isinstance(module, nn.Module):
        raise InputError(f"A backbone is a torch.nn.Module, not {type(module).__name__}.")
    return deepcopy(module).cpu()


def _without_last_stage(mobilenet: Any) -> nn.Module:
    """That stage takes a third of the time, and halves a map that is small already.

    Its first layer stays, to widen the map from 112 channels to 672.
    """
    stem, widen = (mobilenet.conv_stem, mobilenet.bn1), mobilenet.blocks[5][0]
    return nn.Sequential(*stem, *mobilenet.blocks[:5], widen.conv_pw, widen.bn1)


def _drop_last_stride(backbone: nn.Module, name: str) -> None:
    """In the last layer that has a stride, and in any shortcut around it."""
    strided: dict[str, Any] = {
        path: layer
        for path, layer in backbone.named_modules()
        if isinstance(layer, nn.Conv2d) and layer.stride == (2, 2)
    }
    if not strided:
        raise InputError(f"{name} has no stride of 2 for --last-stride to change.")
    *_, last = strided
    block, is_shortcut, _ = last.replace("shortcut", "downsample").partition(".downsample")
    for path, layer in strided.items():
        if path == last or (is_shortcut and path.startswith(f"{block}.")):
            layer.stride = (1, 1)
    for path, layer in list(backbone.named_modules()):
        block, is_shortcut, _ = path.replace("shortcut", "downsample").partition(".downsample")
        is_pool = isinstance(layer, nn.AvgPool2d | nn.MaxPool2d)
        if is_pool and is_shortcut and last.startswith(f"{block}."):  # as in ResNet-D
            backbone.set_submodule(path, nn.Identity())


def _small_cnn(channels: list[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for (inputs, outputs), stride in zip(pairwise([3, *channels]), [2, 2, 1, 2, 1], strict=True):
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


def _from_timm(name: str, architecture: Architecture, pretrained: bool) -> Backbone:
    import timm  # takes seconds, which the other backbones need not wait for

    if not is_from_a_hub(name):
        _require_timm_model(name)
    try:
        described = architecture.timm_model or (_on_the_hub(name) if is_from_a_hub(name) else None)
        family, arguments = described or (name, {})
        usual, options = timm.models.get_pretrained_cfg(family), dict[str, Any](num_classes=0)
        if usual and usual.fixed_input_size:
            options["img_size"] = architecture.seen_shape
        if architecture.timm_model:  # the saved network brings its weights, mean and std
            model = timm.models.model_entrypoint(family)(**arguments | options, pretrained=False)
        else:
            model = timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # the hub's client, the file readers and timm each have their own
        source = "its published weights" if pretrained else "random weights"
        raise InputError(
            f"Cannot build {name} with {source}: {str(error).strip().partition(chr(10))[0]}\n"
            f"Without a network, give --weights FILE, --no-pretrained or --backbone {SMALL}."
        ) from error
    data = timm.data.resolve_model_data_config(model)
    return Backbone(model, tuple(data["mean"]), tuple(data["std"]), described)


def _on_the_hub(name: str) -> tuple[str, dict[str, Any]]:
    from timm.models._hub import load_model_config_from_hf, load_model_config_from_path

    source, _, place = name.partition(":")
    read = load_model_config_from_path if source == "local-dir" else load_model_config_from_hf
    return read(place)[1:]


def _require_timm_model(name: str) -> None:
    import timm

    with suppress(RuntimeError):  # no such tag
        timm.models.get_pretrained_cfg(name)
        if timm.is_model(name):
            return
    close = get_close_matches(name, timm.list_pretrained() if "." in name else timm.list_models())
    hint = f" Similar names: {', '.join(close)}." if close else ""
    hint = f" For one on Hugging Face's hub: hf-hub:{name}." if "/" in name else hint
    ours = some_of([LEAN, *FROM_SCRATCH])
    raise InputError(f"Unknown backbone {name!r}: give a timm model, {ours}.{hint}")
