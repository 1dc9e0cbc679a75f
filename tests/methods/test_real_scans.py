"""Floors a little under the published scores of the shipped weights."""

from dataclasses import replace

import numpy as np
import pytest

from lungseg import Segmenter, read_scan
from lungseg.io.cases import find_cases
from lungseg.metrics import dice
from lungseg.training.cases import read_case


@pytest.mark.parametrize(
    ("method", "folder", "mean", "least"),
    [
        ("auto", "ct", 0.97, 0.88),  # the least is a lung whose label leaves out its consolidation
        ("auto", "mr", 0.95, 0.93),
        ("auto", "mr-slices", 0.945, 0.85),
        ("snake", "mr", 0.9, 0.8),
    ],
)
def test_shipped_weights_on_labelled_scans(scans, method, folder, mean, least):
    segmenter, scores = Segmenter(method), []
    for case in map(read_case, find_cases(scans / "check" / folder)):
        scores += dice(segmenter(case.scan).labels, case.labels, case.ignore).values()
    assert np.mean(scores) > mean
    assert min(scores) > least


def test_a_thigh_is_empty_and_an_abdomen_has_only_its_lung_bases(scans):
    segmenter = Segmenter()
    assert segmenter(scans / "look/sts_001_nolung/image.nii.gz").status == "no lung found"
    bases = segmenter(scans / "look/totalseg_example/image.nii.gz").measurements
    assert all(20 < lung["volume_ml"] < 110 for lung in bases.values())


@pytest.mark.parametrize("method", ["auto", "snake", "em"])
@pytest.mark.parametrize(("axis", "ends"), [(1, "front and back"), (2, "head and feet")])
def test_a_header_that_contradicts_the_anatomy_is_flagged(scans, method, axis, ends):
    scan = read_scan(scans / "check/ct/uiip_001/image.nii.gz")
    concerns = Segmenter(method)(replace(scan, voxels=np.flip(scan.voxels, axis))).concerns
    assert [ends in concern for concern in concerns if "header" in concern] == [True]
