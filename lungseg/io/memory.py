"""Images that other libraries hold in memory. None of those libraries is imported to recognise them."""

from typing import Any

import numpy as np

from lungseg.errors import ScanError
from lungseg.io.volume import LPS_TO_RAS, Volume, colour_error, split_frames


def from_memory(image: Any, affine: Any = None) -> list[Volume]:
    """The frames of a SimpleITK or nibabel image, a MetaTensor, or an array; `affine` replaces its own."""
    if isinstance(image, tuple) and len(image) == 2:
        image, affine = image
    if hasattr(image, "GetDirection"):
        from lungseg.io.itk import from_itk

        _refuse_second(affine)
        return from_itk(image)
    if hasattr(image, "dataobj"):
        _refuse_second(affine)
        return _from_nibabel(image)
    if not hasattr(image, "shape"):
        raise ScanError(
            f"a {type(image).__name__} is not a scan; give a path, a SimpleITK or nibabel image, "
            "a MetaTensor, or an array with its affine"
        )
    array, oriented = _to_numpy(image), True
    is_meta = hasattr(image, "meta") and hasattr(image, "affine")
    # MONAI puts the channel first, except in an image that has only been loaded.
    as_loaded = is_meta and tuple(map(int, np.ravel(image.meta.get("spatial_shape", ())))) == array.shape[:3]
    single = array.shape[:1] == (1,)
    if not as_loaded and {3: single and is_meta, 4: single or is_meta}.get(array.ndim):
        array = np.moveaxis(array, 0, -1)
    elif array.ndim == 5 and array.shape[:2] == (1, 1):
        array = array[0, 0]
    if affine is None and is_meta:
        affine = _to_numpy(image.affine).squeeze()
        # A MetaTensor that was given no affine has the identity.
        oriented = "original_affine" in image.meta or not np.array_equal(affine, np.eye(4))
        if str(image.meta.get("space", "RAS")).upper().endswith("LPS"):
            affine = LPS_TO_RAS @ affine
    if affine is None:
        raise ScanError("an array does not say where its voxels lie; pass its 4x4 RAS+ affine with it")
    affine = _to_numpy(affine).astype(np.float64)
    if affine.shape == (3,):
        affine, oriented = np.diag([*affine, 1.0]), False
    return [Volume(frame, affine, oriented, borrowed=True) for frame in split_frames(array)]


def _from_nibabel(image: Any) -> list[Volume]:
    from lungseg.io.nifti import header_geometry

    data = image.dataobj
    array = np.asarray(data.get_unscaled() if hasattr(data, "get_unscaled") else data)
    if array.dtype.names:
        raise colour_error()
    affine, oriented, decisions = image.affine, True, tuple[str, ...]()
    if hasattr(image.header, "get_slope_inter"):
        image.update_header()
        affine, oriented, decisions = header_geometry(image.header)
    slope, intercept = float(getattr(data, "slope", 1)), float(getattr(data, "inter", 0))
    return [
        Volume(frame, affine, oriented, slope, intercept, decisions=decisions, borrowed=True)
        for frame in split_frames(array)
    ]


def _to_numpy(array: Any) -> np.ndarray:
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = (array.float() if array.is_floating_point() and array.itemsize < 4 else array).numpy()
    return np.asarray(array)


def _refuse_second(affine: Any) -> None:
    if affine is not None:
        raise ScanError("the image has its own geometry; pass an affine only with an array")
