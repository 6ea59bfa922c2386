"""Fast stand-ins for frozen networks, converted from the very modules that define them."""

from hoi_d2.runtime.runners import accelerate, limit_kernel_cache

__all__ = ["accelerate", "limit_kernel_cache"]
