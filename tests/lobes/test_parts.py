import numpy as np
import pytest
import torch
from scipy import ndimage

from lungseg.lobes.evidence import STEP_MM, Crop, SagittalSlices
from lungseg.lobes.marks import Profiles
from lungseg.lobes.painting import in_one_piece
from lungseg.lobes.pose import Pose
from lungseg.lobes.surfaces import Surface, equilibrium
from lungseg.networks.fissures import MODES

POSE = Pose(torch.tensor([60.0, 50.0, 30.0]), torch.tensor([30.0, 22.0, 14.0]))


def wavy(seed=0):
    flat = Surface.placed(POSE, 45, torch.zeros(MODES))
    compliance_mm = flat.compliance_mm(torch.full((3,), 0.1), 0.3, 0.1)
    amplitudes = torch.randn(len(compliance_mm), generator=torch.Generator().manual_seed(seed))
    return flat, flat.moved(amplitudes * compliance_mm), compliance_mm


def test_the_equilibrium_of_each_surface_in_a_batch_has_no_gradient():
    torch.manual_seed(0)
    modes, targets, stiffness = torch.randn(50, 8), torch.randn(3, 50), torch.rand(3, 50)
    states = equilibrium(modes, targets * stiffness, stiffness).requires_grad_()
    (states.square().sum() + (stiffness * (states @ modes.T - targets) ** 2).sum()).backward()
    assert states.grad.abs().max() < 1e-3


def test_profiles_are_read_where_each_surface_crosses_them():
    torch.manual_seed(0)
    tables, modes, middle_mm, states = torch.rand(2, 6, 9), torch.randn(6, 4), torch.randn(6), 2 * torch.randn(30, 4)
    found = Profiles(*[tables[0]] * 3, modes, middle_mm).read(tables, states)
    for table, column in np.ndindex(2, 6):
        heights_mm = np.arange(-5, 6) * STEP_MM + float(middle_mm[column])
        expected = np.interp(states @ modes[column], heights_mm, np.pad(tables[table, column], 1))
        np.testing.assert_allclose(found[table, :, column], expected, atol=1e-5)


def test_a_surface_is_recovered_from_its_points():
    flat, surface, compliance_mm = wavy()
    points = surface.points(torch.linspace(-25, 25, 20), torch.linspace(-50, 50, 30)).flatten(0, 1)
    assert surface.clearance(points).abs().max() < 1e-3 < 1 < flat.clearance(points).abs().max()
    assert flat.through(points, compliance_mm, 0.1).clearance(points).abs().max() < 0.1


def test_a_slab_flattens_a_sheet_at_its_height_above_the_surface():
    surface, spacing_mm, shape = wavy()[1], [1.1, 1.3, 1.2], (110, 76, 50)
    centres = torch.cartesian_prod(*((torch.arange(size) + 0.5) * mm for size, mm in zip(shape, spacing_mm)))
    hu = -850 + 100 * torch.exp(-((surface.clearance(centres).view(shape) - 5).abs().clamp(max=5) ** 2))
    slab = SagittalSlices(Crop(hu, torch.ones(shape, dtype=torch.bool), [0, 0, 0], spacing_mm)).slab(surface, 10)
    whole = (slab.seen > 0.99).all(2)
    assert whole.sum() > 500 and (slab.offsets_mm[slab.contrast[whole].argmax(1)] == 5).all()


@pytest.mark.parametrize("seed", range(5))
def test_stray_pieces_join_their_neighbours(seed):
    rng = np.random.default_rng(seed)
    lobes = ndimage.gaussian_filter(rng.random((3, 20, 24, 18)), (0, 1, 1, 1)).argmax(0).astype(np.uint8) + 3
    lobes[:, :, 15] = lobes[:, :, 17] = 0  # between them is an island
    joined = in_one_piece(torch.from_numpy(lobes)).numpy()
    assert np.array_equal(joined > 0, lobes > 0) and np.array_equal(joined[:, :, 15:], lobes[:, :, 15:])
    for lobe in (3, 4, 5):
        pieces, count = ndimage.label(lobes[:, :, :15] == lobe)
        largest = pieces == np.bincount(pieces.ravel())[1:].argmax() + 1
        assert count > 1 and (joined[:, :, :15][largest] == lobe).all()
        assert ndimage.label(joined[:, :, :15] == lobe)[1] == 1


def test_large_pieces_that_the_scans_end_parts_are_both_kept():
    lobes = torch.full((4, 9, 4), 5, dtype=torch.uint8)
    lobes[:2, :3] = lobes[:2, 7:] = 4
    assert torch.equal(in_one_piece(lobes, [0]), lobes)
    assert (in_one_piece(lobes)[:, 7:] == 5).all()
