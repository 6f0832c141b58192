"""Settings that come from files: the user's own, and the named recipes."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from resight.config.asked import Config, merge_configs
from resight.config.values import WHOLE_PICTURE
from resight.errors import InputError, require_one_of

_MOST_BYTES = 2**20
RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.glob("recipes/*.toml"))}
# What format 1 did, in the settings that it did not have.
_BEFORE_FORMAT_2 = {
    "fit": "descent",
    "pool": "own",
    "stripes": 1,
    "last_stride": 2,
    "neck": "batch",
    "freeze_depthwise": False,
    "head_lr_factor": 1,
    "crop": 0,
    "turns": False,
    "precision": "float32",
    "compile": False,
    "cross_validate": False,
}


def over_its_recipe(config: Config) -> Config:
    if config.recipe is None:
        return config
    require_one_of("recipe", config.recipe, RECIPES)
    return merge_configs(
        read_settings(RECIPES[config.recipe]), config.model_dump(exclude_unset=True)
    )


def read_settings(path: Path) -> dict[str, Any]:
    """From a TOML or JSON file. Keys may be spelt as flags are."""
    if not path.is_file():
        raise InputError(f"There is no config file at {path}.")
    require_one_of("config file type", path.suffix.lower(), [".toml", ".json"])
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"A config file may hold 1 MiB at most, unlike {path}.")
    try:
        text = path.read_text(json.detect_encoding(path.read_bytes()))
        if path.suffix.lower() == ".toml":
            return _settings(list(tomllib.loads(text).items()))
        if not isinstance(content := json.loads(text, object_pairs_hook=_settings), dict):
            raise ValueError('it must hold one object, such as {"epochs": 10}')
    except UnicodeError:
        raise InputError(f"{path} is not Unicode text: save it as UTF-8.") from None
    except RecursionError:
        raise InputError(f"{path} nests too deeply: settings are plain names and values.") from None
    except ValueError as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    return content


def _settings(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for key, value in pairs:
        name = re.sub("[- ]", "_", key.strip().lower())
        if name in settings:
            raise ValueError(f"{name} is set twice")
        settings[name] = value
    return settings


def as_flags(settings: dict[str, Any]) -> list[str]:
    words = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            for each in value if isinstance(value, list) else [value]:
                words += [f"--{flag}", str(each)]
    return words


def upgraded(settings: dict[str, Any]) -> dict[str, Any]:
    """An earlier config.json is known by its keys, since people copy it out of the run."""
    is_resolved = {"identity_depth", "validate_every", "weights", "device"} <= settings.keys()
    if is_resolved and "fit" not in settings:
        settings = _BEFORE_FORMAT_2 | settings
    if is_resolved and "dates" not in settings:  # before format 4
        descent = {"lighting": 0, "shrinkage": 1} if settings["fit"] == "descent" else {}
        settings = {"dates": False, "refit": False, "similar_names": "keep"} | settings | descent
    if is_resolved and "keypoints" not in settings:  # before format 5
        settings = {"keypoints": False, "region": WHOLE_PICTURE} | settings
    return settings
