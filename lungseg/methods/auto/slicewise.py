"""`auto`'s slice networks: a 2D U-Net votes from up to three planes, and a window MLP may correct a band at 2 mm."""

from torch import Tensor

from lungseg.contours.batch import Contours
from lungseg.contours.raster import rasterise
from lungseg.contours.trace import trace
from lungseg.labels import LEFT, RIGHT
from lungseg.methods.auto.band import correct_band
from lungseg.methods.auto.votes import SURE, Views, coarse_logits, penalise_soft_tissue
from lungseg.networks.coarse import airless_pieces
from lungseg.networks.mlp import WindowMLP
from lungseg.networks.model import Model
from lungseg.ops.memory import chunks
from lungseg.ops.morphology import dilate, small_components
from lungseg.ops.profiling import stage
from lungseg.ops.resample import resize, resize_slices
from lungseg.stack import Stack


def slicewise_outlines(
    stack: Stack,
    model: Model,
    planes: int,
    tissue_penalty: float,
    stray_share: float,
    nearest_side: bool,
    drop_airless: bool,
    band: float,
) -> tuple[Contours, Tensor]:
    """The outlines, and the logits of lung that they follow. The arguments after `model` are `AutoSettings`."""
    views, mlp = Views.of(stack), getattr(model.networks, "band", None)
    with stage("network"):
        logits, box = coarse_logits(model.networks["coarse"], views, planes)
    lung, right = logits[:, *box]
    penalise_soft_tissue(lung, views.coarse[box], tissue_penalty)
    if drop_airless and stack.modality == "ct":
        lung.masked_fill_(airless_pieces(lung > 0, views.coarse[box]), -SURE)
    _drop_stray_pieces(lung, right, stray_share)
    if nearest_side:
        _take_nearest_side(lung, right)

    height, width = views.fine.shape[1:]
    lung = resize(resize_slices(logits[0], len(views.fine)), (height, width))
    if band and isinstance(mlp, WindowMLP):
        with stage("window MLP"):
            correct_band(mlp, views.fine, lung, views.sign, band)
    return _outlines(stack, lung, logits[1]), lung


def slicewise_probability(
    logits: Tensor, contours: Contours, shape: tuple[int, ...], pixel_mm: tuple[float, ...]
) -> Tensor:
    """The networks' probability of lung, held on the mask's side of a half wherever the contours have moved."""
    probability = resize(resize_slices(logits, shape[0]), shape[1:]).sigmoid()
    inside = rasterise(contours, shape, pixel_mm) > 0
    return probability.clamp(max=0.5).where(~inside, probability.clamp(min=0.501))


def _drop_stray_pieces(lung: Tensor, right: Tensor, share: float) -> None:
    for side in (right > 0, right <= 0):
        lung.masked_fill_(small_components((lung > 0) & side, share, lung > 0), -SURE)


def _take_nearest_side(lung: Tensor, right: Tensor) -> None:
    """The network does not know the side outside the lungs, so there it becomes that of the only lung nearby."""
    near_right, near_left = (dilate((lung > 0) & side, 2.5, (1, 1, 1)) for side in (right > 0, right <= 0))
    right.masked_fill_(near_right & ~near_left, SURE).masked_fill_(near_left & ~near_right, -SURE)
    lung.masked_fill_(~(near_right | near_left), -SURE)  # so that the MLP starts no piece of its own


@stage("trace")
def _outlines(stack: Stack, lung: Tensor, right: Tensor) -> Contours:
    """Each lung's outlines in the scan's own slices, from logits on grids of any size over the same extent."""
    count, shape = stack.shape[0], lung.shape[1:]
    pixel_mm = stack.pixel_mm(shape)
    outlines = []
    for part in chunks(count, shape.numel(), lung.device):
        here, side = resize_slices(lung, count, part), resize(resize_slices(right, count, part), shape)
        for label, inside in ((RIGHT, here.minimum(side)), (LEFT, here.minimum(side.neg_()))):
            outlines.append(trace(inside, pixel_mm, label))
            outlines[-1].slices.add_(part.start)
    return Contours.join(outlines)
