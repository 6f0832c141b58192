"""What the machine can do, as the automatic choices need to know it."""

import shutil
import sysconfig
import time
from importlib.util import find_spec
from pathlib import Path

import torch
from loky import cpu_count
from torch.nn.functional import conv2d

from resight.config.conditions import Hardware

# What `_convolution_rate` gives on the two cores that the backbones' RATES were measured on.
_REFERENCE_FLOPS = 1.9e11
# A whole network keeps less of a large machine busy than one large layer does.
_SCALING = 0.75
# It gains still less from a core with wider arithmetic, since it waits for memory.
_CORE_SCALING = 0.4


def examine(device: torch.device, ranks: int, timed: bool) -> Hardware:
    """Unless `timed`, the speed is a nominal one, so that the choices repeat."""
    if device.type == "cuda":
        bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        bfloat16 = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    if timed:
        # On a CPU, bfloat16 speeds this one layer up several times, but not a whole network.
        is_halved = bfloat16 and device.type != "cpu"
        flops = _convolution_rate(device, torch.bfloat16 if is_halved else torch.float32)
        speed = (ranks * flops / _REFERENCE_FLOPS) ** _SCALING
        if device.type == "cpu":
            of_a_core = flops / torch.get_num_threads() / (_REFERENCE_FLOPS / 2)
            speed /= max(1, of_a_core) ** (_SCALING - _CORE_SCALING)
    else:
        speed = 100 if device.type == "cuda" else 1
    can_compile = device.type == "cuda" and _can_run_triton()
    return Hardware(speed, device.type, bfloat16, can_compile, ranks, cpu_count() if timed else 2)


def _can_run_triton() -> bool:
    """It builds a C extension on its first use."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").is_file()
    return bool(find_spec("triton") and shutil.which("gcc") and has_headers)


def _convolution_rate(device: torch.device, dtype: torch.dtype) -> float:
    batch, width, side = (32, 64, 16) if device.type == "cpu" else (256, 256, 32)
    x, kernel = (
        torch.ones(shape, dtype=dtype, device=device).to(memory_format=torch.channels_last)
        for shape in [(batch, width, side, side), (width, width, 3, 3)]
    )
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.3:  # the best of many, since the first are slow
        began = time.perf_counter()
        conv2d(x, kernel, padding=1)[0, 0, 0, 0].item()
        times.append(time.perf_counter() - began)
    return 2 * kernel.numel() * batch * side**2 / min(times)
