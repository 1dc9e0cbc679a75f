"""Scan, mask and model files."""
