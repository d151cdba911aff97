"""Forward-mode differentiation."""

from cutape._autodiff.forward import ForwardAccumulator

__all__ = ["ForwardAccumulator"]
