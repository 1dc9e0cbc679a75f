"""A tensor that stays on its device gives what its array gives."""

import pickle
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from lungseg import Segmenter
from lungseg.io.scans import as_scan
from lungseg.metrics import dice
from lungseg.phantom import thorax
from lungseg.transforms import SegmentLungsd
from tests.pretend_cuda import PretendCuda

GPUS = [PretendCuda, pytest.param(nullcontext, marks=pytest.mark.cuda)]


def spoilt(value):
    """Sets one voxel, which no preview samples."""

    def change(voxels):
        voxels[1, 1, 5] = value
        return voxels

    return change


@pytest.mark.parametrize(
    ("modality", "change", "stays"),
    [
        ("ct", lambda voxels: voxels, True),
        ("ct", lambda voxels: voxels.astype(np.int16), True),
        ("mr", lambda voxels: voxels.astype(np.float64), True),
        ("ct", lambda voxels: voxels + 1024, False),
        ("ct", lambda voxels: voxels.clip(-160, 240), False),
        ("ct", spoilt(np.nan), False),
        ("mr", spoilt(1e7), False),
    ],
    ids=["float CT", "int16 CT", "MR", "stored from 0", "windowed", "one NaN", "one outlier"],
)
def test_it_stays_unless_its_values_need_changing(modality, change, stays):
    phantom = thorax((200, 196, 12), modality=modality).scan
    voxels = change(phantom.voxels.astype(np.float32))
    expected, tensor = as_scan(voxels, affine=phantom.grid.affine), torch.tensor(voxels)[None]
    scan = as_scan(tensor, affine=phantom.grid.affine, resident=True)
    tensor.zero_()
    assert isinstance(scan.stored, torch.Tensor) == stays
    assert (scan.modality, scan.decisions, scan.concerns) == (expected.modality, expected.decisions, expected.concerns)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(scan)).voxels, expected.voxels, rtol=1e-6)
    assert not scan.voxels.flags.writeable


@pytest.mark.parametrize("gpu", GPUS)
def test_the_scan_comes_to_the_host_only_when_it_is_measured(gpu):
    scan = thorax((64, 64, 24)).scan
    expected = Segmenter(device="cpu")(scan)
    with gpu():
        result = Segmenter()(torch.tensor(scan.voxels, device="cuda"), scan.grid.affine)
        assert result.status == "ok" and result.scan.stored.is_cuda
        assert min(dice(result.labels, expected.labels).values()) > 0.99
        assert result.measurements["left"]["mean_hu"] == pytest.approx(expected.measurements["left"]["mean_hu"], abs=5)
        assert isinstance(result.scan.stored, np.ndarray)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(("device", "resident"), [("cuda", False), ("cpu", True)])
def test_a_result_holds_no_gpu_memory_if_asked_or_on_the_cpu(gpu, device, resident):
    scan = thorax((64, 64, 24)).scan
    with gpu():
        result = Segmenter(device=device)(torch.tensor(scan.voxels, device="cuda"), scan.grid.affine, resident=resident)
    assert isinstance(result.scan.stored, np.ndarray) and result.labels.any()


@pytest.mark.parametrize("gpu", GPUS)
def test_the_transform_works_on_its_images_device(gpu):
    phantom = thorax((64, 64, 24))
    with gpu():
        image = MetaTensor(torch.tensor(phantom.scan.voxels, device="cuda")[None], phantom.scan.grid.affine.copy())
        transform = SegmentLungsd()
        mask = transform({"image": image})["image_lungs"]
        assert mask.is_cuda and image.device in transform.segmenter._built
        assert min(dice(mask[0].as_tensor().cpu().numpy(), phantom.labels).values()) > 0.95
