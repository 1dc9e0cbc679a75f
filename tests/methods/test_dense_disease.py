"""Masses against the chest wall stay in the lung."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from lungseg import Segmenter
from lungseg.labels import SIDES
from lungseg.phantom import thorax


def sick(radius_mm):
    """A phantom with a mass at the outer wall of each lung, and the masses."""
    phantom = thorax((128, 112, 48), seed=2)
    points = phantom.scan.grid.to_patient(np.moveaxis(np.indices(phantom.labels.shape), 0, -1))
    masses = np.zeros(phantom.labels.shape, bool)
    for side, outwards in zip(SIDES, (1, -1)):
        lung = points[phantom.labels == side]
        level = lung[np.abs(lung[:, 2] - lung[:, 2].mean()) < 5]
        centre = level[(level[:, 0] * outwards).argmax()] - [3 * outwards, 0, 0]
        masses |= (np.linalg.norm(points - centre, axis=-1) < radius_mm) & (phantom.labels == side)
    voxels = phantom.scan.voxels
    filled = masses | (ndimage.binary_dilation(masses) & (voxels < -100))
    return replace(phantom.scan, voxels=np.where(filled, 35, voxels).astype(voxels.dtype)), masses


def test_auto_keeps_a_large_mass():
    scan, masses = sick(20)
    assert (Segmenter(device="cpu")(scan).labels[masses] > 0).mean() > 0.85


def test_the_slice_network_keeps_a_small_mass_and_its_penalty_removes_soft_tissue():
    scan, masses = sick(8)
    usual, strict = (
        Segmenter(device="cpu", settings={"slicewise": True, **each})(scan).labels > 0
        for each in ({}, {"tissue_penalty": 8.0})
    )
    assert usual[masses].mean() > 0.95
    assert strict.sum() < usual.sum()
