"""The stored values of DICOM slices."""

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from pydicom.encaps import generate_frames

from lungseg.errors import ScanError
from lungseg.io.dicom.codecs import DECODABLE, decode_frame, low_bits
from lungseg.io.dicom.files import Header, read_whole
from lungseg.io.parallel import THREADS
from lungseg.io.volume import colour_error, decoding, naming


def stored_type(header: Header) -> np.dtype:
    """One-bit pixels are unpacked to bytes."""
    if header.integer("SamplesPerPixel", 1) != 1 or header.text("PhotometricInterpretation") == "PALETTE COLOR":
        raise colour_error()
    bits = header.integer("BitsAllocated")
    if bits not in (1, 8, 16, 32, 64) or not 0 <= header.integer("BitsStored", bits) <= bits:
        raise ScanError("its bits per pixel are corrupt; export it again")
    return np.dtype(f"{'i' if header.integer('PixelRepresentation') else 'u'}{max(1, bits // 8)}")


def read_planes(header: Header, indices: Sequence[int]) -> Iterator[np.ndarray]:
    """Stored values (rows, columns) of a file's frames `indices`, which rise."""
    with naming(header.member.path.name):
        dtype, shape = stored_type(header), (header.integer("Rows"), header.integer("Columns"))
        bits = _bits_stored(header, dtype)
        for plane in (_decoded if header.syntax.is_encapsulated else _native)(header, indices, shape, dtype):
            yield low_bits(plane, bits)


def _native(header: Header, indices: Sequence[int], shape: tuple[int, int], dtype: np.dtype) -> Iterator[np.ndarray]:
    if header.integer("BitsAllocated") == 1:
        with decoding():
            planes = read_whole(header.member).pixel_array.reshape(-1, *shape)
        yield from (planes[index] for index in indices)
        return
    size = shape[0] * shape[1] * dtype.itemsize
    dtype = dtype.newbyteorder("<" if header.syntax.is_little_endian else ">")
    inflated = header.syntax.is_deflated
    with io.BytesIO(_pixel_data(header)) if inflated else header.member.open() as file:

        def read(start: int, count: int) -> bytes:
            with decoding():
                file.seek((0 if inflated else header.offset or 0) + start)
                data = file.read(count)
            if len(data) < count:
                raise ScanError("it is truncated: it ends before its last pixel; copy or export it again")
            return data

        # Padding may follow the pixels. Whole rows or columns of varying values mean that the stated size is wrong.
        excess = header.length - size * header.frame_count
        whole_lines = excess > 0 and any(excess % (length * dtype.itemsize) == 0 for length in shape)
        if excess < 0 or (whole_lines and len(set(read(header.length - excess, min(excess, size)))) > 1):
            raise ScanError("it is corrupt: its pixels do not fit its rows and columns; export it again")
        for index in indices:
            yield np.frombuffer(read(index * size, size), dtype).reshape(shape)


def _decoded(header: Header, indices: Sequence[int], shape: tuple[int, int], dtype: np.dtype) -> Iterator[np.ndarray]:
    if max(shape) > 0xFFFF:
        raise ScanError("its rows or columns are corrupt; export it again")
    if header.syntax not in DECODABLE:
        raise ScanError(f"its compression, {header.syntax.name}, is not supported; export it uncompressed")
    with decoding():
        frames = list(generate_frames(_pixel_data(header), number_of_frames=header.frame_count))
    if len(frames) < header.frame_count:
        raise ScanError("it is truncated: it ends before its last frame; copy or export it again")
    decode = partial(decode_frame, syntax=header.syntax, shape=shape, dtype=dtype, bits=_bits_stored(header, dtype))
    with ThreadPoolExecutor(THREADS) as pool:
        yield from (pool.map if len(indices) > 1 else map)(decode, [frames[index] for index in indices])


def _bits_stored(header: Header, dtype: np.dtype) -> int:
    return header.integer("BitsStored", 0) or 8 * dtype.itemsize


def _pixel_data(header: Header) -> bytes:
    with decoding():
        return read_whole(header.member).PixelData
