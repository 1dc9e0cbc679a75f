"""Stacks that read a scan in parts give what a flipped copy gives."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lungseg.edges.filters import blur_across_slices, blur_matrix
from lungseg.io import parallel
from lungseg.ops import memory
from lungseg.ops.mirrored import Mirrored, flipped_in_place
from lungseg.stack import Stack

spans = st.builds(lambda start, size: slice(start, start + size), st.integers(0, 4), st.integers(1, 9))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 2)), st.lists(spans, min_size=1, max_size=3), st.integers(1, 8))
def test_a_part_of_a_mirrored_stack_is_that_part_of_its_copy(flips, box, count):
    stored = torch.randint(-3000, 500, (6, 7, 8), generator=torch.Generator().manual_seed(0), dtype=torch.int16)
    before, copy = stored.clone(), torch.from_numpy(np.flip(stored.numpy(), tuple(flips))[*box].copy())
    part = Stack(Mirrored(stored, tuple(flips)), (1.0, 1.0, 1.0), "ct").within(box)
    assert torch.equal(part.resized((3, 4), count), Stack(copy, part.spacing_mm, "ct").resized((3, 4), count))
    assert torch.equal(part.held.select(1, torch.tensor([0, 0])), copy[:, [0, 0]])
    assert torch.equal(part.voxels, copy)
    assert torch.equal(stored, before)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_a_copy_on_several_threads_keeps_values_and_memory_order(order):
    array = np.arange(3 * 20 * 7, dtype=np.int16).reshape(3, 20, 7).transpose(order)
    with patch.multiple(parallel, THREADS=5, _LEAST_BYTES=16):
        copy = parallel.copied(array)
    assert np.array_equal(copy, array)
    assert copy.strides == array.strides
    assert not np.shares_memory(copy, array)


@pytest.mark.parametrize(("count", "sigma_px"), [(1, 1.0), (33, 0.4), (100, 3.0), (70, 40.0)])
def test_a_blur_in_runs_of_slices_is_the_blur_of_them_all(count, sigma_px):
    slices = torch.rand((count, 2, 3), generator=torch.Generator().manual_seed(0))
    expected = torch.tensordot(blur_matrix(count, sigma_px, slices), slices, 1)
    torch.testing.assert_close(blur_across_slices(slices, sigma_px), expected)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sets(st.integers(0, 2)), st.integers(1, 9), st.integers(1, 5))
def test_flipping_in_place_gives_the_flipped_copy_in_the_same_memory(flips, count, slices_at_once):
    volume = torch.arange(count * 12).view(count, 3, 4)
    expected = volume.flip(tuple(flips))
    with patch.object(memory, "CPU_CHUNK", 12 * slices_at_once):
        assert flipped_in_place(volume, tuple(flips)) is volume
    assert torch.equal(volume, expected)
