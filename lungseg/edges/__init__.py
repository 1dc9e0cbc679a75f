"""Image filters, edges and strokes, in batched torch."""
