"""Layers."""

from cutape.keras._layer import Layer
from cutape.keras._layers.projection import Dense
from cutape.keras._symbolic import Input

__all__ = ["Dense", "Input", "Layer"]
