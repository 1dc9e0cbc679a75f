"""Images that other libraries hold in memory. None of those libraries is imported to recognise them."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lungseg.errors import ScanError
from lungseg.io.volume import Volume, colour_error, decoding, in_millimetres, is_placeholder, split_frames


def split_geometry(image: Any, affine: Any, has_spacing: bool) -> tuple[Any, Any, tuple[float, ...] | None]:
    """The image, the affine or spacing that came with it, and that spacing if it is one.

    Args:
        has_spacing: The caller gave a spacing separately, so a bare array needs nothing else.
    """
    if isinstance(image, tuple) and len(image) == 2:
        image, affine = image
    if affine is None:
        bare = hasattr(image, "shape") and not hasattr(image, "affine")
        return image, np.ones(3) if bare and has_spacing else None, None
    try:
        affine = _to_numpy(affine).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ScanError("its affine is not a 4x4 matrix of numbers, nor three spacings") from error
    return image, affine, tuple(np.abs(affine).tolist()) if affine.shape == (3,) else None


def from_memory(image: Any, affine: np.ndarray | None = None, blank: bool = False) -> list[Volume]:
    """The frames of a SimpleITK or nibabel image, a MetaTensor, or an array; `affine` replaces a MetaTensor's.

    With `blank`, a tensor's values are not read, and its frames are zeros.
    """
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
    array = np.broadcast_to(np.float32(0), image.shape) if blank else _to_numpy(image)
    is_meta = hasattr(image, "meta") and hasattr(image, "affine")
    # MONAI puts the channel first, except in an image that has only been loaded.
    as_loaded = is_meta and tuple(map(int, np.ravel(image.meta.get("spatial_shape", ())))) == array.shape[:3]
    single = array.shape[:1] == (1,)
    if not as_loaded and {3: single and is_meta, 4: single or is_meta}.get(array.ndim):
        array = np.moveaxis(array, 0, -1)
    elif array.ndim == 5 and array.shape[:2] == (1, 1):
        array = array[0, 0]
    frames = split_frames(array)
    if affine is None and is_meta:
        return [_with_meta(frame, _to_numpy(image.affine).squeeze(), image.meta) for frame in frames]
    if affine is None:
        raise ScanError("an array does not say where its voxels lie; pass its 4x4 RAS+ affine with it")
    oriented = affine.shape != (3,)
    return [Volume(frame, affine if oriented else np.diag([*affine, 1]), oriented, borrowed=True) for frame in frames]


def _with_meta(voxels: np.ndarray, affine: np.ndarray, meta: Mapping[str, Any]) -> Volume:
    """A MetaTensor's frame. MONAI gives every image an affine, so the header that it kept says if that is real."""

    def field(key: str) -> Any:
        return np.ravel(_to_numpy(meta[key]))[0] if key in meta else None

    if affine.shape != (4, 4):
        raise ScanError("its affine is not one 4x4 matrix; give one 3D image at a time")
    space = meta.get("space", "RAS")
    space = str(getattr(space, "value", space)).upper()
    code = "".join(word[:1] for word in space.split("-")[:3]) if "-" in space else space[:3]
    in_patient = bool(re.fullmatch("[LR][AP][SI]", code))
    if in_patient:
        affine = np.diag([*(1 if letter in "RAS" else -1 for letter in code), 1]) @ affine
    # Analyze headers have no form codes. A MetaTensor that was given no affine has the identity.
    no_forms = "sizeof_hdr" in meta and not any(int(field(form) or 0) > 0 for form in ("sform_code", "qform_code"))
    blank = "original_affine" not in meta and is_placeholder(affine)
    volume = Volume(voxels, affine, in_patient and not no_forms and not blank, borrowed=True)
    # Cropping or resampling an image with a default affine gives one that only looks real.
    if "original_affine" in meta and is_placeholder(_to_numpy(meta["original_affine"]).squeeze()):
        doubt = "the file that it was loaded from has an identity affine"
        volume = replace(volume, orientation_doubt=doubt, spacing_doubt=doubt)
    if "sizeof_hdr" in meta and "xyzt_units" in meta:
        from lungseg.io.nifti import nifti_unit

        return in_millimetres(volume, [nifti_unit(field("xyzt_units"))])
    return in_millimetres(volume, [str(unit) for unit in meta.get("space units", ())])


def _from_nibabel(image: Any) -> list[Volume]:
    from lungseg.io.nifti import with_header

    data = image.dataobj
    on_disk = hasattr(data, "get_unscaled")
    with decoding():
        stored = data.get_unscaled() if on_disk else data
    array = np.asarray(stored)
    borrowed = not on_disk or isinstance(stored, np.memmap) or not array.flags.writeable
    if array.dtype.names:
        raise colour_error()
    if hasattr(image.header, "get_slope_inter"):
        image.update_header()
        volumes = with_header(array, image.header)
    else:
        volumes = [Volume(frame, image.affine) for frame in split_frames(array)]
    slope, intercept = float(getattr(data, "slope", 1)), float(getattr(data, "inter", 0))
    return [replace(volume, slope=slope, intercept=intercept, borrowed=borrowed) for volume in volumes]


def _to_numpy(array: Any) -> np.ndarray:
    if hasattr(array, "detach"):
        array = array.detach().cpu()
        array = (array.float() if array.is_floating_point() and array.itemsize < 4 else array).numpy()
    return np.asarray(array)


def _refuse_second(affine: Any) -> None:
    if affine is not None:
        raise ScanError("the image has its own geometry; pass an affine only with an array")
