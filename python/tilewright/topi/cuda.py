"""This target needs no definitions or schedules of its own."""

from .generic import *  # noqa: F403
