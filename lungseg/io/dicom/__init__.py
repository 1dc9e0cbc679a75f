"""DICOM series in, and DICOM-SEG and RTSTRUCT in and out."""
