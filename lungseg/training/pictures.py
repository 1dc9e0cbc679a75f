"""Pictures for TensorBoard."""

import torch
from torch import Tensor

SHOWN = 4
LEAST_HEIGHT = 200
TRUE_COLOUR = (0.2, 0.9, 0.3)
MARK_COLOURS = ((1.0, 0.4, 0.1), (0.2, 0.6, 1.0))


def outline_picture(images: Tensor, marks: Tensor, true: Tensor) -> Tensor:
    """(3, H', W'): slices (S, H, W) through the lungs; `marks` (S, 1 or 2, H, W) above, the `true` edges below."""
    with_lung = true.flatten(1).any(1).nonzero()[:, 0].tolist() or list(range(len(true)))
    shown = sorted({with_lung[int((place + 0.5) * len(with_lung) / SHOWN)] for place in range(SHOWN)})
    grey = images[shown] - images[shown].min()
    grey = (grey / (3 * grey.mean()).clamp(min=1e-6)).clamp(max=1).expand(3, -1, -1, -1)
    rows = []
    for masks, colours in ((marks[shown].unbind(1), MARK_COLOURS), ([true[shown]], [TRUE_COLOUR])):
        row = grey
        for mask, colour in zip(masks, colours):
            row = torch.where(mask, grey.new_tensor(colour).view(3, 1, 1, 1), row)
        rows.append(row.transpose(1, 2).flatten(2))
    zoom = -(-LEAST_HEIGHT // images.shape[1])
    return torch.cat(rows, 1).repeat_interleave(zoom, 1).repeat_interleave(zoom, 2).float().cpu()
