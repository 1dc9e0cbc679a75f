import pickle

import pytest
import torch
from monai.data import DataLoader, Dataset
from monai.transforms import Compose, LoadImaged, Orientationd, Spacingd

from lungseg.io.masks import write_mask, write_scan
from lungseg.metrics import dice
from lungseg.phantom import thorax
from lungseg.transforms import SegmentLungsd


@pytest.fixture
def samples(tmp_path):
    samples = [{key: tmp_path / f"{key}{seed}.nii" for key in ("image", "label")} for seed in range(2)]
    for seed, sample in enumerate(samples):
        phantom = thorax((72, 64, 16), seed=seed)
        write_scan(sample["image"], phantom.scan)
        write_mask(sample["label"], phantom.labels, phantom.scan)
    return samples


def test_the_mask_follows_the_image_through_a_pipeline_with_workers(samples):
    keys = ["image", "label"]
    pipeline = [
        LoadImaged(keys, ensure_channel_first=True),
        Orientationd(keys, "SRA", labels=None),
        pickle.loads(pickle.dumps(SegmentLungsd("image", method="em"))),
        Spacingd([*keys, "image_lungs"], (20, 4, 4), mode="nearest"),
    ]
    pipeline[2](Compose(pipeline[:2])(samples[0]))  # workers are forked after torch has run here
    [batch] = DataLoader(Dataset(samples, Compose(pipeline)), batch_size=2, num_workers=2, timeout=120)
    assert batch["image_lungs"].shape == batch["image"].shape and batch["image_lungs_flagged"].shape == (2,)
    assert torch.equal(batch["image_lungs"].affine, batch["image"].affine)
    for mask, label in zip(batch["image_lungs"], batch["label"]):
        assert min(dice(mask[0].numpy(), label[0].numpy()).values()) > 0.95


def test_the_sample_is_left_as_it_was(samples):
    sample = LoadImaged("image")(samples[0])
    image = sample["image"].clone()
    mask = SegmentLungsd(["image", "absent"], method="em", allow_missing_keys=True)(sample)["image_lungs"]
    assert mask.dtype == torch.uint8 and mask.shape == image.shape
    mask.affine[0, 0] = 99
    assert "image_lungs" not in sample and torch.equal(sample["image"].affine, image.affine)
    assert torch.equal(sample["image"], image)
