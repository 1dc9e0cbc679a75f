"""The contour engine, in batched torch."""
