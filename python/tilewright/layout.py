"""Layouts for `T.annotate_layout`."""

from .language.annotations import Layout, make_swizzled_layout

__all__ = ["Layout", "make_swizzled_layout"]
