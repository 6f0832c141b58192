"""The random state of the host and the device, to be saved or replayed."""

from typing import Any

import torch


def random_state(device: torch.device) -> dict[str, Any]:
    state = {"random": torch.get_rng_state()}
    if device.type != "cpu":
        state[f"random_{device.type}"] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: dict[str, Any], device: torch.device) -> None:
    torch.set_rng_state(state["random"])
    if (on_device := state.get(f"random_{device.type}")) is not None:
        torch.get_device_module(device).set_rng_state(on_device, device)
