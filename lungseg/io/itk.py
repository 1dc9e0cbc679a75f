"""NRRD, MetaImage and in-memory images, through SimpleITK."""

import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from lungseg.errors import ScanError
from lungseg.geometry import SIDES, Grid
from lungseg.io.files import split_name
from lungseg.io.volume import LPS_TO_RAS, SIDE_COLOURS, Volume, check_size, colour_error, split_frames

# ITK gives the identity when a header has none of these lines.
_STATES_ORIENTATION = re.compile(
    rb"^(space: *(left|right|RAS|LAS|LPS)|(TransformMatrix|Orientation|Rotation) *=)", re.M | re.I
)


def read_itk(path: Path) -> list[Volume]:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO" if split_name(path)[1] in (".mha", ".mhd") else "NrrdImageIO")
    reader.SetFileName(str(path))
    with path.open("rb") as file:
        header = file.read(1 << 16)
    reader.ReadImageInformation()
    bytes_each = sitk.GetArrayViewFromImage(sitk.Image([1, 1], reader.GetPixelID(), 1)).itemsize
    check_size((*reader.GetSize(), reader.GetNumberOfComponents()), bytes_each)
    if reader.GetImageIO() == "MetaImageIO":
        _check_stream(path, header, math.prod(reader.GetSize()) * reader.GetNumberOfComponents() * bytes_each)
    oriented = reader.GetDimension() > 2 and bool(_STATES_ORIENTATION.search(header))
    return [replace(volume, oriented=oriented) for volume in from_itk(reader.Execute())]


def _check_stream(path: Path, header: bytes, size: int) -> None:
    """Inflate a MetaImage's voxels once beforehand, since ITK passes on a damaged stream as if whole."""
    found = re.search(rb"^ElementDataFile *= *(.*?) *\r?\n", header, re.M)
    if not found or not re.search(rb"^CompressedData *= *[Tt1]", header[: found.start()], re.M):
        return
    local = found[1].upper() == b"LOCAL"
    stream = isal_zlib.decompressobj()
    with (path if local else path.parent / os.fsdecode(found[1])).open("rb") as file:
        file.seek(found.end() if local else 0)
        while size >= 0 and not stream.eof and (block := file.read(1 << 14)):
            size -= len(stream.decompress(block))
    if size or not stream.eof:
        raise ScanError("it is truncated or corrupt: its voxels do not fit its header; copy it again")


def from_itk(image: Any) -> list[Volume]:
    dimensions, components = image.GetDimension(), image.GetNumberOfComponentsPerPixel()
    array = np.asarray(_Pixels(image)).T
    if components > 1:
        if components in (3, 4) and array.dtype == np.uint8 and not image.HasMetaDataKey("Segment0_Layer"):
            raise colour_error()
        array = np.moveaxis(array if dimensions > 2 else array[..., None], 0, -1)
    space = min(dimensions, 3)
    axes = np.reshape(image.GetDirection(), (dimensions, dimensions)) * image.GetSpacing()
    affine = np.eye(4)
    affine[:space, :space], affine[:space, 3] = axes[:space, :space], image.GetOrigin()[:space]
    return [Volume(frame, LPS_TO_RAS @ affine, space == 3, borrowed=True) for frame in split_frames(array)]


def write_itk(path: Path, labels: np.ndarray, grid: Grid, description: str = "") -> None:
    """Write a mask. NRRD gets the fields by which 3D Slicer names and colours segments."""
    image = sitk.GetImageFromArray(labels.T)
    affine = LPS_TO_RAS @ grid.affine
    image.SetSpacing(grid.spacing_mm)
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / grid.spacing_mm).ravel().tolist())
    if description:
        image.SetMetaData("Description", " ".join(description.split()))
    for index, (label, side) in enumerate(SIDES.items() if path.suffix == ".nrrd" else ()):
        fields = {
            "ID": f"{side}_lung",
            "Name": f"{side} lung",
            "LabelValue": str(label),
            "Layer": "0",
            "Color": " ".join(f"{part / 255:.3f}" for part in SIDE_COLOURS[label]),
            "Extent": " ".join(f"0 {size - 1}" for size in grid.shape),
        }
        for key, value in fields.items():
            image.SetMetaData(f"Segment{index}_{key}", value)
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError("ITK could not write it") from error


class _Pixels:
    """Lends an image's buffer to NumPy, and keeps the image alive while it is lent."""

    def __init__(self, image: Any) -> None:
        # A copy shares the buffer until either side is written to.
        self.image = sitk.Image(image)
        self.__array_interface__ = sitk.GetArrayViewFromImage(self.image).__array_interface__
