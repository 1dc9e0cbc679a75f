"""Measurements and pictures of a result."""
