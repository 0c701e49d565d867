"""Asks NVIDIA's driver for its GPUs. Troupe is not asked, so its faults cannot pass for a lack of cards."""

import ctypes
from functools import cache

NO_GPU = "NVIDIA's driver finds no GPU"


@cache
def gpu_names() -> list[str]:
    """Those that CUDA_VISIBLE_DEVICES leaves."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if driver.cuInit(0) != 0 or driver.cuDeviceGetCount(ctypes.byref(count)) != 0:
        return []
    names = []
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return names
