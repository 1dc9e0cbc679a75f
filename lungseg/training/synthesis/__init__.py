"""Synthetic CT and MR scans, made from labelled CTs in torch on the training device."""
