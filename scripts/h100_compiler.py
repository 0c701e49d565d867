"""Drives the CUDA plug-in's compiler through PJRT's C interface, for a card that is only described."""

import ctypes
import os
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# The SXM card's limits, as a GpuTargetConfigProto.
H100 = b"""
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_block_limit: 65536 registers_per_core_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  l2_cache_size: 52428800 device_memory_size: 84978434048 memory_bandwidth: 3352320000000
}
"""

# What runtime/pjrt/compile_options.cc gives the first device. The two must change together.
OPTIONS = b"""
executable_build_options {
  device_ordinal: -1 num_replicas: 1 num_partitions: 1
  device_assignment { replica_count: 1 computation_count: 1 computation_devices { replica_device_ids: 0 } }
}
env_option_overrides { key: "xla_cpu_enable_fast_min_max" value { bool_field: false } }
env_option_overrides { key: "xla_gpu_enable_fast_min_max" value { bool_field: false } }
"""

# Places in PJRT_Api, which only ever grows at its end. Five words come before the functions.
FIRST_FUNCTION = 5
ERROR_MESSAGE, PLUGIN_INITIALIZE, TOPOLOGY_CREATE, COMPILE = 1, 3, 82, 89
WORD = 8


class CompileError(Exception):
    """A model has no module for the GPU, or the plug-in refuses one."""


def find_plugin() -> Path | None:
    """The file that TROUPE_GPU_PLUGIN names, or else the one that this Python or the build's has."""
    if named := os.environ.get("TROUPE_GPU_PLUGIN"):
        return Path(named).resolve() if Path(named).is_file() else None
    sites = [*map(Path, sys.path), *ROOT.glob("build/venv/lib/python3*/site-packages")]
    return next(
        (file for site in sites for file in site.glob("jax_plugins/xla_cuda*/xla_cuda_plugin.so")), None
    )


def encoded_options() -> bytes:
    command = ["protoc", f"-I{ROOT}", "--encode=troupe.pb.XlaCompileOptions", str(ROOT / "proto/xla.proto")]
    return subprocess.run(command, input=OPTIONS, stdout=subprocess.PIPE, check=True).stdout


class H100Compiler:
    """It frees nothing, so it is for a process that soon ends. Each field that it passes is one word."""

    def __init__(self, plugin: Path) -> None:
        try:
            get_api = ctypes.CDLL(str(plugin)).GetPjrtApi
        except (OSError, AttributeError) as error:
            raise CompileError(str(error)) from error
        get_api.restype = ctypes.POINTER(ctypes.c_uint64)
        self.api = get_api()
        self.buffers: list[ctypes.Array[ctypes.c_char]] = []
        self.call(PLUGIN_INITIALIZE)
        string_type = 0
        options = [
            self.structure(*self.text(name), string_type, *self.text(value))
            for name, value in [(b"topology", b"1x1x1"), (b"target_config", H100)]
        ]
        listed = self.address(b"".join(options)), len(options)
        self.topology = self.call(TOPOLOGY_CREATE, *self.text(b"cuda"), *listed, 0)[-1]

    def compile(self, module: str) -> None:
        program = self.address(self.structure(*self.text(module.encode()), *self.text(b"mlir")))
        no_client = 0
        self.call(COMPILE, self.topology, program, *self.text(encoded_options()), no_client, 0)

    def address(self, data: bytes) -> int:
        self.buffers.append(ctypes.create_string_buffer(data))
        return ctypes.addressof(self.buffers[-1])

    def text(self, data: bytes) -> tuple[int, int]:
        return self.address(data), len(data)

    @staticmethod
    def structure(*fields: int) -> bytes:
        """Each of PJRT's structs starts with its size and a list of extensions."""
        return struct.pack(f"{len(fields) + 2}Q", (len(fields) + 2) * WORD, 0, *fields)

    def invoke(self, function: int, *fields: int) -> tuple[int, tuple[int, ...]]:
        """What the function returns, and the fields as it leaves them."""
        arguments = self.address(self.structure(*fields))
        returned = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(self.api[FIRST_FUNCTION + function])(
            arguments
        )
        return returned, struct.unpack(
            f"{len(fields)}Q", ctypes.string_at(arguments + 2 * WORD, len(fields) * WORD)
        )

    def call(self, function: int, *fields: int) -> tuple[int, ...]:
        error, results = self.invoke(function, *fields)
        if error:
            _, (_, message, size) = self.invoke(ERROR_MESSAGE, error, 0, 0)
            raise CompileError(ctypes.string_at(message, size).decode(errors="replace"))
        return results
