"""The operators, under their other path."""

from . import image, nn  # noqa: F401
from .operators import *  # noqa: F403
