"""Taking a program as far as its source, for a build system to compile."""

from .kernel import Lowered, lower

__all__ = ["Lowered", "lower"]
