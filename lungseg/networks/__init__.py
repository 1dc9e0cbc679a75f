"""The window MLP and the coarse network."""
