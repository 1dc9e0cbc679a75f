import csv
from pathlib import Path

import nibabel
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("cases")
LABEL = "ct/p0/label.nii.gz"


def derive(path, change=lambda labels: labels):
    """Saves a changed copy of the label, stored in another axis order."""
    image = nibabel.load(LABEL)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    changed = nibabel.Nifti1Image(change(np.asarray(image.dataobj)).astype("u1"), image.affine)
    nibabel.save(changed.as_reoriented([[2, 1], [0, -1], [1, 1]]), path)


def swapped(labels):
    return np.array([0, 2, 1])[labels]


def upper(labels):
    return labels * (np.arange(16) >= 8)


@pytest.fixture
def scores(lungseg):
    def run(arguments, code=0):
        assert lungseg(f"evaluate {arguments} --csv s.csv").code == code
        rows = csv.DictReader(Path("s.csv").read_text().splitlines())
        return {(row["case"], row["lung"]): float(row["dice"]) for row in rows}

    return run


def test_two_files_are_compared_in_patient_coordinates(scores):
    derive("half.nii", upper)
    derive("lower.nii", lambda labels: labels != upper(labels))
    right = np.asarray(nibabel.load(LABEL).dataobj) == 1
    half = right[..., 8:].sum()
    assert scores(f"half.nii {LABEL}")["half", "right"] == pytest.approx(2 * half / (half + right.sum()), abs=1e-6)
    assert set(scores(f"half.nii {LABEL} --ignore lower.nii").values()) == {1}


def test_a_swapped_mask_scores_zero_but_a_swapped_label_is_refused(scores, refused):
    derive("swapped.nii", swapped)
    assert set(scores(f"swapped.nii {LABEL}").values()) == {0}
    refused(f"evaluate {LABEL} swapped.nii", "--label-map='{1:2,2:1}'")
    assert set(scores(f"{LABEL} swapped.nii --label-map='{{1:2,2:1}}'").values()) == {1}


@pytest.mark.parametrize("value", [1, 255])
def test_one_value_for_both_lungs_is_split(scores, value):
    derive("both.nii", lambda labels: (labels > 0) * value)
    assert list(scores(f"both.nii {LABEL}").values()) == list(scores(f"{LABEL} both.nii").values()) == [1, 1]


@pytest.mark.parametrize(
    ("mask", "label"),
    [
        ("a/image_lungs.nii.gz", "a/label.nii.gz"),
        ("a_lungs.nii.gz", "a.nii"),
        ("imagesTr/a_0000_lungs.nii.gz", "labelsTr/a.nii.gz"),
    ],
)
def test_folders_are_paired_by_case(scores, mask, label):
    derive(f"masks/{mask}")
    derive(f"labels/{label}")
    assert scores("masks labels") == {("a", "right"): 1, ("a", "left"): 1}


def test_a_cases_tumour_is_ignored_and_a_missing_mask_is_not_passed_over(scores):
    derive("masks/a/image_lungs.nii.gz", upper)
    for name in ("a/image", "a/label", "b/image", "b/label"):
        derive(f"labels/{name}.nii.gz")
    derive("labels/a/tumour.nii.gz", lambda labels: labels != upper(labels))
    assert scores("masks labels", code=1) == {("a", "right"): 1, ("a", "left"): 1}


def test_bad_input_is_refused(refused):
    derive("masks/other.nii")
    refused("evaluate masks ct", "no mask in it is named like a label")
    refused(f"evaluate masks {LABEL}", "two files or two folders")
    refused(f"evaluate absent.nii {LABEL} --csv new/s.csv", "absent.nii: no such file")
    refused(f"evaluate masks/other.nii {LABEL} --csv masks/other.nii", "is an input")
    refused(f"evaluate ct/p0/image.nii.gz {LABEL}", "not a scan")
    refused(f"evaluate {LABEL} {LABEL} --label-map 3", "needs pairs")
