"""Questions about graphs."""

from .expr import free_vars

__all__ = ["free_vars"]
