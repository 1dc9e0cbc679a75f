"""The three ways from a stack of slices to contours."""
