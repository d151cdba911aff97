"""Checks for your own gradients."""

from cutape._autodiff.differences import compute_gradient

__all__ = ["compute_gradient"]
