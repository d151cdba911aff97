"""Checkpoints: variables in safetensors files, keyed by their place among the objects."""
