"""The stored values of DICOM slices."""

import io
import re
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate, generate_frames

from lungseg.errors import ScanError
from lungseg.io.dicom.files import Header, read_whole
from lungseg.io.volume import colour_error, naming

_PIXEL_MODULE = (
    *("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation"),
    "PhotometricInterpretation",
)
_DECODABLE = (
    *uid.JPEGTransferSyntaxes,
    *uid.JPEGLSTransferSyntaxes,
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.RLELossless,
)
# Markers of the JPEG family. A frame's length and precision come before its size.
_START_OF_FRAME = rb"\xff[\xc0-\xc3\xf7]..."
_END_OF_IMAGE = b"\xff\xd9"


def stored_type(header: Header) -> np.dtype:
    dataset = header.dataset
    if dataset.get("SamplesPerPixel", 1) != 1 or header.text("PhotometricInterpretation") == "PALETTE COLOR":
        raise colour_error()
    return np.dtype(f"{'i' if dataset.PixelRepresentation else 'u'}{dataset.BitsAllocated // 8}")


def read_planes(header: Header, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Stored values (rows, columns) of a file's frames `indices`, which rise."""
    with naming(header.member.path.name):
        dtype = stored_type(header)
        spare_bits = 8 * dtype.itemsize - (header.dataset.get("BitsStored") or 8 * dtype.itemsize)
        for plane in (_decoded if header.syntax.is_encapsulated else _native)(header, indices, dtype):
            # The unused high bits may hold anything; shifting back restores the sign.
            yield (plane << spare_bits) >> spare_bits if spare_bits > 0 else plane


def _native(header: Header, indices: Sequence[int], dtype: np.dtype) -> Iterator[np.ndarray]:
    shape = header.dataset.Rows, header.dataset.Columns
    size = shape[0] * shape[1] * dtype.itemsize
    dtype = dtype.newbyteorder("<" if header.syntax.is_little_endian else ">")
    if not 0 <= header.length - size * header.frame_count <= 1:
        raise ScanError("it is corrupt: its pixels do not fit its rows and columns; export it again")
    inflated = header.syntax.is_deflated
    with io.BytesIO(read_whole(header.member).PixelData) if inflated else header.member.open() as file:
        for index in indices:
            file.seek((0 if inflated else header.offset or 0) + index * size)
            data = file.read(size)
            if len(data) < size:
                raise ScanError("it is truncated: it ends before its last pixel; copy or export it again")
            yield np.frombuffer(data, dtype).reshape(shape)


def _decoded(header: Header, indices: Sequence[int], dtype: np.dtype) -> Iterator[np.ndarray]:
    if header.syntax not in _DECODABLE:
        raise ScanError(f"its compression, {header.syntax.name}, is not supported; export it uncompressed")
    data = read_whole(header.member).PixelData
    frames = list(generate_frames(data, number_of_frames=header.frame_count))
    for index in indices:
        _check_stream(frames[index], header)
        # One frame with no rescale or inversion for the decoder to apply.
        bare = Dataset()
        bare.file_meta = FileMetaDataset()
        bare.file_meta.TransferSyntaxUID = header.syntax
        for keyword in _PIXEL_MODULE:
            setattr(bare, keyword, header.dataset.get(keyword))
        bare.PhotometricInterpretation, bare.HighBit = "MONOCHROME2", bare.BitsStored - 1
        bare.add_new("PixelData", "OB", encapsulate([frames[index]]))
        plane = _with_itk(bare) if header.syntax in uid.JPEGTransferSyntaxes else bare.pixel_array
        yield plane.reshape(bare.Rows, bare.Columns).astype(dtype, copy=False)


def _check_stream(frame: bytes, header: Header) -> None:
    """Decoders fill in a cut JPEG stream or hang on it, and take whatever memory the stream asks for."""
    if header.syntax == uid.RLELossless:
        return
    size = re.escape(struct.pack(">HH", header.dataset.Rows, header.dataset.Columns))
    sized = header.syntax in uid.JPEG2000TransferSyntaxes or re.search(_START_OF_FRAME + size, frame, re.S)
    if not sized or _END_OF_IMAGE not in frame[-16:]:
        raise ScanError("its compressed pixels are truncated or corrupt; copy or export it again")


def _with_itk(bare: Dataset) -> np.ndarray:
    import SimpleITK as sitk

    bare.SOPClassUID, bare.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "frame.dcm")
        bare.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
