import pytest
import torch

from lungseg.errors import SettingError
from lungseg.training.optimiser import Muon


def stepped(kind, shape, **options):
    """The first step from zero, down a gradient whose singular values span a factor of 30."""
    torch.manual_seed(0)
    weights = torch.zeros(shape, requires_grad=True)
    scales = torch.logspace(0, -1.5, shape[0])[:, None]
    weights.grad = (scales * torch.linalg.qr(torch.randn(weights[0].numel(), shape[0])).Q.T).reshape(shape)
    kind([weights], lr=0.01, **options).step()
    return weights.detach().flatten(1)


@pytest.mark.parametrize(("shape", "matrix_rate"), [((16, 4, 3, 3), 0), ((16, 2, 3, 3, 3), 4), ((16, 40), 1)])
def test_a_step_goes_about_as_far_in_every_direction_as_adams_would(shape, matrix_rate):
    step = stepped(Muon, shape, matrix_rate=matrix_rate)
    singular = torch.linalg.svdvals(step)
    assert singular.max() < 2 * singular.min()
    assert step.square().mean().sqrt() == pytest.approx(0.2 * 0.01, rel=0.3)


def test_the_matrix_rate_scales_a_matrixs_step():
    torch.testing.assert_close(stepped(Muon, (16, 40), matrix_rate=4), 4 * stepped(Muon, (16, 40), matrix_rate=1))
    with pytest.raises(SettingError, match="matrix_rate"):
        stepped(Muon, (16, 40), matrix_rate=-1)


@pytest.mark.parametrize(("shape", "matrix_rate"), [((16, 40), 0), ((4, 48), 4), ((8, 8, 2, 2), 4)])
def test_other_weights_are_left_to_adamw(shape, matrix_rate):
    assert torch.equal(stepped(Muon, shape, matrix_rate=matrix_rate), stepped(torch.optim.AdamW, shape))
