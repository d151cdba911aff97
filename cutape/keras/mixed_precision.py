"""Computing in 16 bits, with float32 weights."""

from cutape.keras._optimizers.loss_scale import LossScaleOptimizer
from cutape.keras._policy import Policy, global_policy, set_global_policy

__all__ = ["LossScaleOptimizer", "Policy", "global_policy", "set_global_policy"]
