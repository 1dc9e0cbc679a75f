"""What DICOM outputs take over from their source series."""

from copy import copy
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset

from lungseg import __version__
from lungseg.io.dicom.files import MANUFACTURER, Header
from lungseg.io.dicom.stacking import Source

SERIES_NUMBER = 900
# Attributes that must be present, even if empty, and that anonymisers delete.
_MAY_BE_EMPTY = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("AccessionNumber", "ReferringPhysicianName", "PositionReferenceIndicator", "SliceThickness"),
)
_SHARED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")


def source_images(source: Source) -> dict[Header, Dataset]:
    """A copy of each source file's header, in order, made whole and made to agree with the first."""
    first = source.slices[0].header
    shared = {keyword: first.text(keyword) or uid.generate_uid() for keyword in _SHARED_UIDS}
    storage = uid.MRImageStorage if first.modality == "MR" else uid.CTImageStorage
    images = {}
    for header in dict.fromkeys(one.header for one in source.slices):
        image = images[header] = Dataset({element.tag: copy(element) for element in header.dataset.elements()})
        implicit, little = header.syntax.is_implicit_VR, header.syntax.is_little_endian
        image.set_original_encoding(implicit, little, header.dataset.original_character_set)
        image.file_meta = header.dataset.file_meta
        image.update(item(**{keyword: "" for keyword in _MAY_BE_EMPTY if keyword not in image}, **shared))
        image.SOPClassUID = header.sop_class or storage
        image.SOPInstanceUID = header.text("SOPInstanceUID") or uid.generate_uid()
    return images


def image_references(images: dict[Header, Dataset]) -> dict[str, list[Dataset]]:
    """References to the source files, under the series UID that each really has."""
    series: dict[str, list[Dataset]] = {}
    for header, image in images.items():
        series.setdefault(header.text("SeriesInstanceUID") or image.SeriesInstanceUID, []).append(reference(image))
    return series


def reference(image: Dataset) -> Dataset:
    return item(ReferencedSOPClassUID=image.SOPClassUID, ReferencedSOPInstanceUID=image.SOPInstanceUID)


def identity(description: str) -> dict[str, Any]:
    """The arguments by which highdicom makes a new series of ours."""
    words = description.encode("ascii", "replace").decode().replace("\\", "/").split()
    return {
        "series_instance_uid": uid.generate_uid(),
        "sop_instance_uid": uid.generate_uid(),
        "series_number": SERIES_NUMBER,
        "instance_number": 1,
        "series_description": " ".join(words)[:64] or "Lungs",
        "manufacturer": MANUFACTURER,
        "manufacturer_model_name": MANUFACTURER,
        "software_versions": __version__,
        "device_serial_number": "none",
    }


def item(**attributes: Any) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset
