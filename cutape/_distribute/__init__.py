"""Data-parallel training, with one process for each replica."""
