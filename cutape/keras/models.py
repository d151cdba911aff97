"""Layers made of layers."""

from cutape.keras._models import Model, Sequential

__all__ = ["Model", "Sequential"]
