"""Settings that come from files: the user's own, and the named recipes."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from resight.config import Config, layered
from resight.errors import InputError, require_one_of

_MOST_BYTES = 2**20
RECIPES = {path.stem: path for path in sorted(Path(__file__).parent.glob("recipes/*.toml"))}


def over_its_recipe(config: Config) -> Config:
    if config.recipe is None:
        return config
    require_one_of("recipe", config.recipe, RECIPES)
    return layered(read_settings(RECIPES[config.recipe]), config.model_dump(exclude_unset=True))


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
        is_switch = isinstance(value, bool)
        words += [f"--{'no-' * (not value)}{flag}"] if is_switch else [f"--{flag}", str(value)]
    return words
