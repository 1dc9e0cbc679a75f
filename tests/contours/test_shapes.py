import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.draw import polygon2mask
from skimage.measure import find_contours

from lungseg.contours.batch import Contours
from lungseg.contours.raster import rasterise
from lungseg.contours.trace import trace

seeds = st.integers(0, 2**31)


def circles(*radii, count=64, centre=(50.0, 60.0)):
    index = torch.arange(len(radii))
    centres = torch.tensor(centre).expand(len(radii), 2)
    return Contours.circles(centres, torch.tensor(radii), index, torch.ones_like(index), count)


def test_a_circle_has_its_known_measures():
    circle = circles(10.0, 30.0, count=400)
    torch.testing.assert_close(circle.areas(), torch.pi * torch.tensor([100.0, 900.0]), rtol=1e-3, atol=0)
    torch.testing.assert_close(circle.lengths(), torch.pi * torch.tensor([20.0, 60.0]), rtol=1e-3, atol=0)
    radial = torch.nn.functional.normalize(circle.points - torch.tensor([50.0, 60.0]))
    torch.testing.assert_close(circle.normals(), radial, atol=1e-3, rtol=0)


def test_resampling_inserts_and_deletes_points():
    resampled = circles(5.0, 40.0, count=100).resampled(1.5)
    assert resampled.counts.tolist() == [21, 168]
    assert (resampled.segments().norm(dim=1) - 1.5).abs().max() < 0.02


def test_an_open_contour_keeps_its_ends():
    points = torch.tensor([[[0.0, 0], [0, 1], [0, 7], [0, 10]]])
    line = Contours.of(points, torch.tensor([0]), torch.tensor([1]), closed=False).resampled(1.0)
    torch.testing.assert_close(line.points[:, 1], torch.arange(11.0))


@given(seeds)
def test_rasterising_agrees_with_scikit_image(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 17, endpoint=False)
    points = rng.uniform(0, 30, 2) + rng.uniform(3, 25, (17, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    star = Contours.of(torch.tensor(points)[None], torch.tensor([1]), torch.tensor([2]))
    painted = rasterise(star, (3, 23, 41), (1.3, 0.8))
    np.testing.assert_array_equal(painted[1], 2 * polygon2mask((23, 41), points / (1.3, 0.8) - 0.5))
    assert not painted[[0, 2]].any()


@given(seeds, st.booleans(), st.integers(1, 14), st.integers(1, 14))
def test_rasterising_undoes_tracing(seed, boolean, height, width):
    field = torch.randn(3, height, width, generator=torch.Generator().manual_seed(seed))
    contours = trace(field > 0 if boolean else field, (0.7, 1.9))
    assert torch.equal(rasterise(contours, field.shape, (0.7, 1.9)).bool(), field > 0)


def test_tracing_agrees_with_scikit_image_and_holes_are_negative():
    rows, columns = np.indices((40, 50))
    ring = 5 - np.abs(np.hypot(rows - 19.3, columns - 24.6) - 11)
    contours = trace(torch.tensor(ring)[None], (1.0, 1.0))
    theirs = torch.tensor(np.concatenate(find_contours(ring, 0))).float()
    assert torch.cdist(contours.points - 0.5, theirs).amin(1).max() < 0.03
    assert contours.areas().tolist() == pytest.approx([np.pi * 16**2, -np.pi * 6**2], rel=0.01)


def test_the_first_label_wins_an_overlap_and_others_are_not_painted():
    centres = torch.tensor([[10.0, 10], [10, 16], [10, 30]])
    three = Contours.circles(centres, torch.full((3,), 5.0), torch.zeros(3).long(), torch.tensor([2, 1, 3]), 40)
    assert rasterise(three, (1, 20, 40), (1, 1))[0, 10, [7, 12, 18, 30]].tolist() == [2, 1, 1, 0]
