"""Running compiled kernels. Nothing here needs the optimizer, egglog or z3."""

from eqsat_tensor.runtime.kernel import Kernel, load

__all__ = ["Kernel", "load"]
