"""Writes scans as other programs do, with no help from lungseg.io, and compares them in the patient."""

import copy
import shutil
import subprocess
import zipfile
from functools import cache

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.spatial.transform import Rotation

from lungseg.geometry import Grid
from lungseg.phantom import thorax

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
PATIENT_NAME, PATIENT_ID = "Müller^Zoë", "SECRET-4711"


def make_grid(shape=(40, 32, 12), spacing=(9.0, 8.0, 24.0), angles=(4, -3, 6), tilt=0.0, signs=(-1, -1, 1)):
    """By default rotated, anisotropic, non-square and off-centre. `tilt` shears it as a gantry does."""
    axes = np.diag(np.multiply(spacing, signs))
    axes[:, :2] = Rotation.from_euler("x", tilt, degrees=True).as_matrix() @ axes[:, :2]
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() @ axes
    affine[:3, 3] = (5, -3, 8) - affine[:3, :3] @ (np.array(shape) - 1) / 2
    return Grid(shape, affine)


@cache
def chest(modality="ct", **grid):
    """A small phantom's scan and labels. Do not change them."""
    phantom = thorax(modality=modality, grid=make_grid(**grid))
    return phantom.scan, phantom.labels


def values_at(voxels, affine, shape, other_affine, tolerance=0.01):
    """The values of an image at each voxel centre of another grid; the centres must coincide."""
    matrix = np.linalg.inv(affine) @ other_affine
    indices = np.indices(shape).reshape(3, -1).T @ matrix[:3, :3].T + matrix[:3, 3]
    nearest = np.rint(indices).astype(int)
    assert np.abs(indices - nearest).max() < tolerance
    assert (nearest >= 0).all()
    return voxels[tuple(nearest.T)].reshape(shape)


def assert_same(read, scan, atol=0, tolerance=0.01):
    """The same value at each place in the patient. Below air, CT may hold any padding."""
    assert read.modality == scan.modality
    assert read.voxels.size == scan.voxels.size
    found = values_at(read.voxels, read.grid.affine, scan.grid.shape, scan.grid.affine, tolerance)
    floor = -1000 if scan.modality == "ct" else None
    np.testing.assert_allclose(found.clip(floor, 32767), scan.voxels.clip(floor, 32767), atol=atol)


def run(program, *arguments):
    """Run another project's program, or skip the test without it."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, errors="replace")


def write_nifti(path, voxels, affine, kind=nibabel.Nifti1Image, **fields):
    image = kind(voxels, affine, dtype=voxels.dtype)
    for name, value in fields.items():
        image.header[name] = value
    nibabel.save(image, path)
    return path


def itk_image(voxels, affine):
    image = sitk.GetImageFromArray(voxels.T)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin((FLIP @ affine)[:3, 3].tolist())
    image.SetDirection(((FLIP @ affine)[:3, :3] / spacing).ravel().tolist())
    return image


def write_itk(path, voxels, affine, compress=True):
    sitk.WriteImage(itk_image(voxels, affine), str(path), compress)
    return path


def read_itk(path):
    image = sitk.ReadImage(str(path))
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    return sitk.GetArrayFromImage(image).T, FLIP @ affine


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def decimals(values):
    return [f"{value:.6f}" for value in values]


def dicom_slices(voxels, affine, modality="CT", series=1, **attributes):
    """A dataset for each index of the last axis; the first axis runs along a row."""
    lps = FLIP @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    slices = []
    for index in range(voxels.shape[2]):
        dataset = item(
            SpecificCharacterSet="ISO_IR 100",
            SOPClassUID=uid.MRImageStorage if modality == "MR" else uid.CTImageStorage,
            SOPInstanceUID=f"1.2.826.0.1.3680043.8.498.3.{series}.{index + 1}",
            SeriesInstanceUID=f"1.2.826.0.1.3680043.8.498.2.{series}",
            StudyInstanceUID="1.2.826.0.1.3680043.8.498.1",
            FrameOfReferenceUID="1.2.826.0.1.3680043.8.498.4",
            Modality=modality,
            ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
            PatientName=PATIENT_NAME,
            PatientID=PATIENT_ID,
            PatientPosition="HFS",
            StudyDate="20240115",
            StudyTime="120000",
            StudyID="1",
            SeriesNumber=series,
            InstanceNumber=index + 1,
            ImagePositionPatient=decimals((lps @ [0, 0, index, 1])[:3]),
            ImageOrientationPatient=decimals((lps[:3, :2] / spacing[:2]).T.ravel()),
            PixelSpacing=decimals(spacing[1::-1]),
            SliceThickness=f"{spacing[2]:.4f}",
            Rows=voxels.shape[1],
            Columns=voxels.shape[0],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            RescaleSlope=1,
            RescaleIntercept=0,
        )
        dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ExplicitVRLittleEndian))
        set_pixels(dataset, voxels[:, :, index].T)
        dataset.update(attributes)
        slices.append(dataset)
    return slices


def slices_of(scan, **attributes):
    return dicom_slices(scan.voxels, scan.grid.affine, scan.modality.upper(), **attributes)


def set_pixels(dataset, pixels):
    dataset.PixelRepresentation = int(pixels.dtype.kind == "i")
    dataset.add_new("PixelData", "OW", pixels.astype(f"<{pixels.dtype.kind}2").tobytes())


def enhanced(slices):
    """One enhanced multi-frame CT with the frames in the order given."""
    dataset = copy.deepcopy(slices[0])
    dataset.SOPClassUID, dataset.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    dataset.PixelData = b"".join(one.PixelData for one in slices)
    dataset.SharedFunctionalGroupsSequence = [
        item(
            PlaneOrientationSequence=[item(ImageOrientationPatient=dataset.ImageOrientationPatient)],
            PixelMeasuresSequence=[item(PixelSpacing=dataset.PixelSpacing, SliceThickness=dataset.SliceThickness)],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=one.ImagePositionPatient)],
            FrameContentSequence=[item(TemporalPositionIndex=one.get("TemporalPositionIdentifier", 1))],
            PixelValueTransformationSequence=[
                item(RescaleSlope=one.RescaleSlope, RescaleIntercept=one.RescaleIntercept)
            ],
        )
        for one in slices
    ]
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"):
        del dataset[keyword]
    del dataset.RescaleSlope, dataset.RescaleIntercept
    return dataset


def pixelless(sop_class, modality, **attributes):
    dataset = item(
        SOPClassUID=sop_class, SOPInstanceUID="1.2.3.9", SeriesInstanceUID="1.2.3", Modality=modality, **attributes
    )
    dataset.file_meta = FileMetaDataset(item(TransferSyntaxUID=uid.ImplicitVRLittleEndian))
    return dataset


def rtstruct(structures, **attributes):
    """From names to lists of (n, 3) polygons in RAS+ millimetres."""
    names, contours = [], []
    for number, (name, polygons) in enumerate(structures.items(), 1):
        names.append(item(ROINumber=number, ROIName=name))
        items = [
            item(ContourGeometricType="CLOSED_PLANAR", ContourData=decimals((one * [-1, -1, 1]).ravel()))
            for one in polygons
        ]
        contours.append(item(ReferencedROINumber=number, ContourSequence=items))
    return pixelless(
        uid.RTStructureSetStorage, "RTSTRUCT", StructureSetROISequence=names, ROIContourSequence=contours, **attributes
    )


def write_dicom(folder, datasets, name="{:04}.dcm"):
    for number, dataset in enumerate(datasets):
        path = folder / name.format(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return folder


def write_zip(path, folder):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder.parent))
    return path
