"""The batched snake against scikit-image's `active_contour`: `python -m benchmarks.snake`.

Both move the same 70 circles over the same 35 edge maps of 256x256, for the same number of steps, and both
are timed from the edge maps: scikit-image smooths them and fits its splines, and we build the force field.
"""

import argparse

import torch
from scipy.ndimage import gaussian_filter
from skimage.segmentation import active_contour

from benchmarks.common import seconds, table
from lungseg.contours.balloon import balloon_force, edge_pull, empty_fields
from lungseg.contours.batch import Contours
from lungseg.contours.engine import Motion, evolve
from lungseg.ops.morphology import boundary

SLICES, SIDE, SIGMA = 35, 256, 2.0


def compare(points: int, steps: int) -> tuple[float, float]:
    """Our seconds, and scikit-image's."""
    centres = torch.tensor([[128.0, 66.0], [128.0, 190.0]])
    apart = torch.cdist(torch.ones(SIDE, SIDE).nonzero() + 0.5, centres).amin(1).view(SIDE, SIDE)
    edges = boundary(apart < torch.linspace(25, 50, SLICES).view(-1, 1, 1)).float()
    index = torch.arange(2 * SLICES)
    start = Contours.circles(centres[index % 2], torch.full((2 * SLICES,), 58.0), index // 2, index % 2 + 1, points)
    motion = Motion(steps=steps, resample_every=50, tolerance_mm=0, collapse_mm2=0)

    def ours() -> None:
        fields = empty_fields((1, *edges.shape), edges)
        fields[:2, 0], fields[2] = edge_pull(edges, (1, 1), SIGMA).transpose(0, 1), -0.05
        force = balloon_force(fields, (1, 1))
        done = evolve(start, force, motion)
        assert (done.steps, done.still_moving) == (steps, 2 * SLICES)

    def theirs() -> None:
        for image, pair in zip(edges.numpy(), start.points.view(SLICES, 2, points, 2).numpy()):
            potential = gaussian_filter(image, SIGMA)
            for circle in pair:
                active_contour(potential, circle, w_line=1, w_edge=0, max_num_iter=steps, convergence=0)

    return seconds(ours, 3), seconds(theirs, 1, warm_up=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="+", default=[100, 400])
    parser.add_argument("--steps", type=int, nargs="+", default=[400])
    args = parser.parse_args()
    times = {(points, steps): compare(points, steps) for points in args.points for steps in args.steps}
    rows = [(*size, ours, theirs, theirs / ours) for size, (ours, theirs) in times.items()]
    print(table(("points", "steps", "lungseg, s", "scikit-image, s", "times faster"), rows))


if __name__ == "__main__":
    main()
