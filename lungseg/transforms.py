"""Lung masks inside a MONAI pipeline."""

from collections.abc import Hashable, Mapping
from copy import deepcopy
from typing import Any

import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform

from lungseg.io.scans import Spacing
from lungseg.labels import LABEL_SETS, LOBES
from lungseg.segmenter import Segmenter
from lungseg.settings import check_setting


class SegmentLungsd(MapTransform):
    """Adds `<key>_lungs`, a uint8 MetaTensor with the image's shape and affine, and `<key>_lungs_flagged`.

    With lobes, `<key>_lobes_estimated` says whether any fissure is mostly a guess.

    Place it after `LoadImaged`, and before anything that changes the intensities.

    Args:
        keys: MetaTensors of one channel, with or without the channel axis.
        labels: "lungs", "lobes" or "chest".
        method, weights, settings, lobe_weights, lobe_settings: As for `Segmenter`.
        device: By default each image's own, since forked DataLoader workers cannot use CUDA.
        resident: An image on a GPU is not copied to the host; see `as_scan`.
        modality: "ct" or "mr". By default the intensities tell.
        orientation, spacing_mm: Override each image's own, as in `read_scan`.
        suffix: Of the new keys. By default an underscore and `labels`, as in `image_lobes`.
    """

    def __init__(
        self,
        keys: KeysCollection = "image",
        *,
        labels: str = "lungs",
        method: str | None = None,
        weights: Any = None,
        settings: Any = None,
        lobe_weights: Any = None,
        lobe_settings: Any = None,
        device: str | torch.device | None = None,
        resident: bool = True,
        modality: str | None = None,
        orientation: str | None = None,
        spacing_mm: Spacing = None,
        suffix: str | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        check_setting("labels", labels, str, choices=tuple(LABEL_SETS))
        lobes = {"lobe_weights": lobe_weights, "lobe_settings": lobe_settings}
        self.segmenter, self.device = Segmenter(method, weights, device or "cpu", settings, **lobes), device
        self.options: dict[str, Any] = {"modality": modality, "orientation": orientation, "spacing_mm": spacing_mm}
        self.options["resident"] = resident
        self.labels, self.suffix = labels, f"_{labels}" if suffix is None else suffix

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        sample = dict(data)
        for key in self.key_iterator(sample):
            image = sample[key]
            follows = self.device is None and getattr(image, "is_cuda", False)
            result = (self.segmenter.on(image.device) if follows else self.segmenter)(image, **self.options)
            labels = torch.tensor(result.mask(self.labels)[0]).reshape(image.shape)
            history = deepcopy({"meta": image.meta, "applied_operations": image.applied_operations})
            sample[f"{key}{self.suffix}"] = MetaTensor(labels.to(image.device), **history)
            sample[f"{key}{self.suffix}_flagged"] = result.status != "ok"
            if self.labels == LOBES.name:
                sample[f"{key}{self.suffix}_estimated"] = any(each["estimated"] for each in result.fissures.values())
        return sample
