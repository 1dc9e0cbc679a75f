"""A volume with some axes reversed. torch has no negative strides, so reversing one means copying it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lungseg.ops.memory import chunks, large_zeros


@dataclass(frozen=True, eq=False)
class Mirrored:
    """`stored` (S, H, W) with the axes `flips` reversed. Only the parts that are read are copied."""

    stored: Tensor
    flips: tuple[int, ...] = ()

    @cached_property
    def whole(self) -> Tensor:
        return flipped(self.stored, self.flips) if self.flips else self.stored

    def within(self, box: Sequence[slice]) -> "Mirrored":
        return Mirrored(self.stored[mirrored_box(box, self.stored.shape, self.flips)], self.flips)

    def select(self, axis: int, indices: Tensor) -> Tensor:
        """As `index_select`."""
        indices = self.stored.shape[axis] - 1 - indices if axis in self.flips else indices
        return self.stored.index_select(axis, indices).flip([other for other in self.flips if other != axis])

    def copy(self) -> Tensor:
        """A new tensor, for a part that is small enough to copy at once."""
        return self.stored.flip(self.flips)


def mirrored_box(box: Sequence[slice], shape: Sequence[int], flips: tuple[int, ...]) -> tuple[slice, ...]:
    """Where a box of the leading axes lies, once the axes `flips` are reversed."""
    spans = (range(size)[part] for part, size in zip(box, shape))
    return tuple(
        slice(size - span.stop, size - span.start) if axis in flips else slice(span.start, span.stop)
        for axis, (span, size) in enumerate(zip(spans, shape))
    )


def flipped(volume: Tensor, flips: tuple[int, ...]) -> Tensor:
    """A contiguous volume with the axes `flips` reversed. It is copied a chunk at a time, to stay in the cache."""
    if not flips and volume.is_contiguous():
        return volume
    out, (count, rows, _) = large_zeros(volume.shape, volume, volume.dtype), volume.shape
    if volume.is_contiguous() and 2 not in flips:  # whole rows move, in one pass
        order = torch.arange(count * rows, device=volume.device).view(count, rows).flip(flips).flatten()
        return torch.index_select(volume.flatten(0, 1), 0, order, out=out.flatten(0, 1)).view_as(out)
    for part in chunks(count, volume[0].numel(), volume.device):
        out[mirrored_box([part], volume.shape, flips)] = volume[part].flip(flips)
    return out


def flipped_in_place(volume: Tensor, flips: tuple[int, ...]) -> Tensor:
    """As `flipped`, in the volume's own memory. The kernel takes longer to supply fresh pages than this does."""
    count = (len(volume) + 1) // 2 if 0 in flips else len(volume)
    for part in chunks(count if flips else 0, volume[0].numel(), volume.device):
        opposite, moved = mirrored_box([part], volume.shape, flips), volume[part].flip(flips)
        if 0 in flips:
            volume[part] = volume[opposite].flip(flips)
        volume[opposite] = moved
    return volume
