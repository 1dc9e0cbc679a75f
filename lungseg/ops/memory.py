"""Chunks of work that fit the CPU's cache or the GPU's memory, and large buffers."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

# Elements in one chunk of work on the CPU, so that its floats stay in the cache.
CPU_CHUNK = 1 << 20
# The most elements in one chunk on a GPU.
GPU_CHUNK = 1 << 27
# Free GPU memory budgeted for each element of a chunk, to hold the intermediate results.
GPU_BYTES_PER_ELEMENT = 32


def chunks(count: int, elements_each: int, device: torch.device) -> Iterator[slice]:
    """Split `count` items into runs that fit the CPU's cache, or the GPU's free memory."""
    budget = CPU_CHUNK
    if device.type == "cuda":
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        budget = min(GPU_CHUNK, (torch.cuda.mem_get_info(device)[0] + spare) // GPU_BYTES_PER_ELEMENT)
    step = max(1, budget // max(1, elements_each))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def large_zeros(shape: Sequence[int], like: Tensor, dtype: torch.dtype) -> Tensor:
    """Zeros on the device of `like`. On the CPU numpy allocates them, since its huge pages fault far less often."""
    if not like.is_cpu:
        return like.new_zeros(tuple(shape), dtype=dtype)
    return torch.from_numpy(np.zeros(math.prod(shape) * dtype.itemsize, np.uint8)).view(dtype).view(*shape)


def compact(volume: Tensor) -> Tensor:
    """A contiguous copy of a large tensor, in the memory of `large_zeros`."""
    return large_zeros(volume.shape, volume, volume.dtype).copy_(volume)


def by_chunks(work: Callable[[slice], Tensor], slices: Tensor, elements_each: int | None = None) -> Tensor:
    """The results of `work` on each run of `slices`, end to end.

    Intermediate results the size of a long scan would each need fresh pages from the kernel; a run's are reused.
    """
    first, *others = chunks(len(slices) or 1, elements_each or math.prod(slices.shape[1:]), slices.device)
    result = work(first)
    if not others:
        return result
    whole = large_zeros((len(slices), *result.shape[1:]), result, result.dtype)
    whole[first] = result
    for part in others:
        whole[part] = work(part)
    return whole


def on_host(volume: Tensor) -> np.ndarray:
    """A large tensor as an array. From a GPU it is copied into huge pages, which halves the time."""
    if not volume.is_cpu:
        volume = large_zeros(volume.shape, torch.empty(0, device="cpu"), volume.dtype).copy_(volume)
    return volume.cpu().numpy()
