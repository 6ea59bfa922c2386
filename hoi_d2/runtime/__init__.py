"""Fast stand-ins for frozen networks, converted from the very modules that define them."""

from hoi_d2.runtime.stand_ins import accelerate, limit_kernel_cache

__all__ = ["accelerate", "limit_kernel_cache"]
