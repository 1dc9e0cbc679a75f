"""Work on all cores, for libraries that release the interpreter's lock."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

# Beyond this many, threads only wait for that lock.
THREADS = min(32, os.cpu_count() or 1)
# Below this for each thread, starting one takes longer than it saves.
_LEAST_BYTES = 16 << 20


def copied(array: np.ndarray) -> np.ndarray:
    """A copy in the same memory order."""
    count, axis = min(THREADS, array.nbytes // _LEAST_BYTES), int(np.argmax(np.abs(array.strides)))
    if count < 2:
        return array.copy(order="K")
    copy = np.empty_like(array, subok=False)
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(np.copyto, np.array_split(copy, count, axis), np.array_split(array, count, axis)))
    return copy
