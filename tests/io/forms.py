"""Ways to store one CT that must all give the same lungs. Each writes `scan` into a folder and gives a path."""

import gzip

import nibabel
import numpy as np
import pydicom
from pydicom import uid

from tests.io import builders as b

FORMS = {}


def form(function):
    FORMS[function.__name__] = function
    return function


def _nifti(scan, folder, voxels, name="scan.nii"):
    return b.write_nifti(folder / name, voxels, scan.grid.affine)


def _shuffled(items):
    return [items[index] for index in np.random.default_rng(0).permutation(len(items))]


@form
def nifti_gz(scan, folder):
    return _nifti(scan, folder, scan.voxels, "scan.nii.gz")


@form
def nifti_2(scan, folder):
    return b.write_nifti(folder / "scan.nii", scan.voxels, scan.grid.affine, nibabel.Nifti2Image)


@form
def nifti_pair_in_capitals(scan, folder):
    b.write_nifti(folder / "scan.hdr", scan.voxels, scan.grid.affine, nibabel.Nifti1Pair)
    (folder / "scan.hdr").rename(folder / "scan.HDR")
    return (folder / "scan.img").rename(folder / "scan.Img")


@form
def nifti_big_endian(scan, folder):
    header = nibabel.Nifti1Header(endianness=">")
    nibabel.save(nibabel.Nifti1Image(scan.voxels, scan.grid.affine, header, dtype="i2"), folder / "scan.nii")
    return folder / "scan.nii"


@form
def nifti_qform_in_metres(scan, folder):
    image = nibabel.Nifti1Image(scan.voxels, None)
    image.set_qform(np.diag([1e-3, 1e-3, 1e-3, 1]) @ scan.grid.affine, 1)
    image.header.set_xyzt_units("meter")
    nibabel.save(image, folder / "scan.nii")
    return folder / "scan.nii"


@form
def nifti_in_capitals_with_an_odd_name(scan, folder):
    path = folder / "a b, [c]=é 肺.NII.GZ"
    path.write_bytes(gzip.compress(_nifti(scan, folder, scan.voxels).read_bytes(), 1))
    return path


@form
def nrrd_with_an_odd_name(scan, folder):
    return b.write_itk(folder / "scan.nrrd", scan.voxels, scan.grid.affine).rename(folder / "a, [é]=肺 %d.NRRD")


@form
def mha_with_an_odd_name(scan, folder):
    return b.write_itk(folder / "scan.mha", scan.voxels, scan.grid.affine).rename(folder / "a, [é]=肺 %d.MHA")


@form
def mhd(scan, folder):
    return b.write_itk(folder / "scan.mhd", scan.voxels, scan.grid.affine, compress=False)


@form
def other_axis_order(scan, folder):
    image = nibabel.Nifti1Image(scan.voxels, scan.grid.affine).as_reoriented([[2, -1], [0, -1], [1, 1]])
    nibabel.save(image, folder / "scan.nii")
    return folder / "scan.nii"


@form
def from_zero_by_1024(scan, folder):
    return _nifti(scan, folder, (scan.voxels + 1024).clip(0).astype(np.uint16))


@form
def from_zero_by_1000(scan, folder):
    return _nifti(scan, folder, (scan.voxels + 1000).clip(0))


@form
def floats(scan, folder):
    return _nifti(scan, folder, scan.voxels.astype(np.float64))


@form
def slope_and_intercept(scan, folder):
    path = _nifti(scan, folder, (scan.voxels + 4000) * 2)
    data = bytearray(path.read_bytes())
    data[112:120] = np.array([0.5, -4000], "<f4").tobytes()
    path.write_bytes(data)
    return path


def _padded(value):
    def write(scan, folder):
        rows, columns = np.ogrid[-1 : 1 : scan.grid.shape[0] * 1j, -1 : 1 : scan.grid.shape[1] * 1j]
        outside = (np.hypot(rows, columns) > 1)[..., None] & (scan.voxels <= -1000)
        return _nifti(scan, folder, np.where(outside, value, scan.voxels))

    return write


FORMS |= {f"padding_{value}": _padded(value) for value in (-2048, -3024, -32768, np.float32("nan"))}


@form
def one_frame_in_4d(scan, folder):
    return _nifti(scan, folder, scan.voxels[..., None])


@form
def dicom_folder(scan, folder):
    return b.write_dicom(folder / "a b, [c]=é 肺", b.slices_of(scan))


@form
def dicom_zip(scan, folder):
    series = b.write_dicom(folder / "series", b.slices_of(scan))
    (series / "__MACOSX").mkdir()
    (series / "__MACOSX" / "._0001.dcm").write_bytes(b"")
    return b.write_zip(folder / "scan.ZIP", series)


@form
def dicom_nested_and_shuffled_with_strays(scan, folder):
    slices = _shuffled(b.slices_of(scan, InstanceNumber=1))
    b.write_dicom(folder, slices[::2], "a/b/IM{}")
    b.write_dicom(folder, slices[1::2], "c/IM{}.DCM")
    index = b.pixelless(uid.MediaStorageDirectoryStorage, "", DirectoryRecordSequence=[])
    b.write_dicom(folder, [index], "DICOMDIR")
    for name, content in {"README.txt": b"hello", "Thumbs.db": bytes(500), ".DS_Store": b"", "lock": b""}.items():
        (folder / name).write_bytes(content)
    return folder


@form
def dicom_without_preamble(scan, folder):
    for number, dataset in enumerate(b.slices_of(scan)):
        del dataset.file_meta
        pydicom.dcmwrite(folder / str(number), dataset, implicit_vr=True, little_endian=True)
    return folder


@form
def dicom_with_scout_reports_and_duplicates(scan, folder):
    slices = b.slices_of(scan)
    side = scan.grid.affine[:, [0, 2, 1, 3]]
    scout = b.dicom_slices(scan.voxels[:, :5, :1], side, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    screen = b.dicom_slices(scan.voxels[:9, :7, :1], side, series=9, SOPClassUID=uid.SecondaryCaptureImageStorage)
    del screen[0].ImagePositionPatient
    others = [b.pixelless(uid.XRayRadiationDoseSRStorage, "SR"), b.rtstruct({})]
    return b.write_dicom(folder, [*scout, *screen, *others, *slices, *slices[2:]])


@form
def dicom_with_a_series_uid_for_each_slice(scan, folder):
    slices = b.slices_of(scan)
    for number, dataset in enumerate(slices):
        dataset.SeriesInstanceUID = dataset.FrameOfReferenceUID = f"1.2.3.{number}"
    return b.write_dicom(folder, slices)


@form
def dicom_without_optional_tags(scan, folder):
    slices = b.dicom_slices((scan.voxels + 1024).clip(0).astype(np.uint16), scan.grid.affine)
    for dataset in slices:
        for keyword in (
            *("PatientName", "PatientID", "InstanceNumber", "SeriesNumber", "SliceThickness", "ImageType"),
            *("RescaleSlope", "RescaleIntercept", "FrameOfReferenceUID", "SeriesInstanceUID", "StudyDate"),
            *("Modality", "StudyInstanceUID"),
        ):
            del dataset[keyword]
    return b.write_dicom(folder, _shuffled(slices))


def _rescaled(scan):
    slices = b.slices_of(scan)
    for number, dataset in enumerate(slices):
        dataset.RescaleSlope, dataset.RescaleIntercept = 1 / (1 + number % 3), -4000 - number
        stored = (scan.voxels[:, :, number].T.astype(int) + 4000 + number) * (1 + number % 3)
        b.set_pixels(dataset, stored.astype(np.uint16))
    return slices


@form
def dicom_with_a_scale_for_each_slice(scan, folder):
    return b.write_dicom(folder, _rescaled(scan))


@form
def dicom_enhanced_with_shuffled_frames(scan, folder):
    return b.write_dicom(folder, [b.enhanced(_shuffled(_rescaled(scan)))], "volume") / "volume"


@form
def dicom_with_13_signed_bits(scan, folder):
    stored = scan.voxels & 0x1FFF | 0x4000
    return b.write_dicom(folder, b.dicom_slices(stored, scan.grid.affine, BitsStored=13, HighBit=12))


@form
def dicom_with_rounded_positions(scan, folder):
    slices = b.slices_of(scan)
    for dataset in slices:
        dataset.ImagePositionPatient = [f"{value:.1f}" for value in dataset.ImagePositionPatient]
        dataset.ImageOrientationPatient = [f"{value:.4f}" for value in dataset.ImageOrientationPatient]
    return b.write_dicom(folder, slices)


def _recoded(program, *options):
    def write(scan, folder):
        source = b.write_dicom(folder, [b.enhanced(_rescaled(scan))], "plain") / "plain"
        assert b.run(program, *options, source, folder / "coded.dcm").returncode == 0
        return folder / "coded.dcm"

    return write


FORMS |= {
    "dicom_jpeg_lossless": _recoded("dcmcjpeg", "+e1"),
    "dicom_jpeg_ls": _recoded("dcmcjpls"),
    "dicom_big_endian": _recoded("dcmconv", "+tb"),
    "dicom_deflated": _recoded("dcmconv", "+td"),
}


@form
def dicom_rle(scan, folder):
    slices = b.slices_of(scan)
    for dataset in slices:
        dataset.compress(uid.RLELossless, generate_instance_uid=False)
    return b.write_dicom(folder, slices)


def _by_gdcm(compressor):
    def write(scan, folder):
        slices, writer = b.slices_of(scan), b.sitk.ImageFileWriter()
        writer.UseCompressionOn()
        writer.SetCompressor(compressor)
        writer.SetFileName(str(folder / "frame.dcm"))
        for number, dataset in enumerate(slices):
            writer.Execute(b.sitk.GetImageFromArray(scan.voxels[:, :, number].T))
            coded = pydicom.dcmread(folder / "frame.dcm")
            assert coded.file_meta.TransferSyntaxUID.is_compressed
            dataset["PixelData"] = coded["PixelData"]
            dataset.file_meta.TransferSyntaxUID = coded.file_meta.TransferSyntaxUID
        return b.write_dicom(folder / "series", slices)

    return write


FORMS |= {"dicom_jpeg_2000": _by_gdcm("JPEG2000"), "dicom_signed_jpeg_lossless": _by_gdcm("JPEG")}
