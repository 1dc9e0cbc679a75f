"""The command line and the Hydra entry points."""
