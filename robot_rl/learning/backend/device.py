"""Device selection and process-wide performance settings."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from robot_rl.errors import ConfigError
from robot_rl.networks.mlp import MatmulBackend, use_matmul_backend

# mallopt parameters, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def select_device(name: str) -> torch.device:
    """Resolve the `device` setting. "auto" selects CUDA if it is available."""
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name == "auto":
        return torch.device("cuda" if gpu_names else "cpu")
    available_names = ["cpu", "cuda", *gpu_names] if gpu_names else ["cpu"]
    if name not in available_names:
        choices = ", ".join(available_names)
        raise ConfigError(f"This machine has no device {name!r}. Choose from: auto, {choices}.")
    return torch.device(name)


@cache
def raise_malloc_thresholds() -> None:
    """Stop glibc from returning an update's temporaries to the kernel, which causes page faults in the next.

    The change lasts for the life of the process, because glibc cannot report the previous thresholds.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**27)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)


@contextmanager
def use_fast_matmul(device: torch.device, bfloat16: bool) -> Iterator[None]:
    """Use TF32 and deterministic cuDNN on CUDA. On a CPU use oneDNN, or bfloat16 if requested and native."""
    previous_allow_tf32 = torch.backends.cuda.matmul.allow_tf32
    previous_deterministic = torch.backends.cudnn.deterministic
    torch.backends.cuda.matmul.allow_tf32 = True
    torch.backends.cudnn.deterministic = True
    try:
        with use_matmul_backend(_select_matmul_backend(device, bfloat16)):
            yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = previous_allow_tf32
        torch.backends.cudnn.deterministic = previous_deterministic


@contextmanager
def limit_threads(max_threads: int) -> Iterator[None]:
    """Use at most `max_threads` threads, and no more than the machine or OMP_NUM_THREADS allows."""
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(min(max_threads, previous_thread_count))
    try:
        yield
    finally:
        torch.set_num_threads(previous_thread_count)


def _select_matmul_backend(device: torch.device, bfloat16: bool) -> MatmulBackend:
    if device.type != "cpu":
        return MatmulBackend.DEFAULT
    if bfloat16 and torch.cpu._is_avx512_bf16_supported():
        return MatmulBackend.BFLOAT16
    return MatmulBackend.ONEDNN
