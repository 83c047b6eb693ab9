"""A target's text, with its parts by name."""

from collections.abc import Mapping
from typing import NamedTuple

from .. import _core
from .._scopes import Scoped
from ..kernel import TargetLike, resolve_target

_SYNONYMS = {"cpu": "llvm", "c": "llvm", "hip": "rocm"}


class TargetKind(NamedTuple):
    name: str


class Target(str, Scoped):
    """Such as "llvm -mcpu=core-avx2". It is a string, so it goes wherever one does; `with` makes it the default.

    `host` changes nothing: there is one launcher, for this machine.
    """

    host: "Target | None"

    def __new__(cls, target: TargetLike, host: TargetLike | None = None) -> "Target":
        text = target.strip() if isinstance(target, str) else ""
        if isinstance(target, Mapping) and list(target) == ["kind"]:
            text = str(target["kind"])
        # A GPU that is not named is the present one, which need not be there until something is built.
        if text not in ("cuda", "nvptx"):
            resolved = resolve_target(target)
            text = repr(resolved) if text in ("", "auto") else text
        self = super().__new__(cls, text)
        self.host = getattr(target, "host", None) if host is None else Target(host)
        return self

    @property
    def kind(self) -> TargetKind:
        """The kind, such as "cuda" or "llvm"."""
        name = self.split()[0]
        return TargetKind(_SYNONYMS.get(name, name))

    @property
    def arch(self) -> str:
        """The architecture that it compiles for, such as "sm_90a"."""
        return resolve_target(self).arch

    @classmethod
    def current(cls, allow_none: bool = True) -> "Target | None":
        """That of the innermost `with` block."""
        target = cls._innermost()
        if target is None and not allow_none:
            raise _core.ArgumentError('no target is set; put this under `with Target("cuda"):`, or the like')
        return target


def cuda(model: str = "unknown", arch: str | None = None) -> Target:
    """The target for `arch`, or else for the present GPU. `model` is ignored."""
    return Target(f"cuda -arch={arch}" if arch else "cuda")


def chosen_target(target: TargetLike | None) -> Target:
    """The one given, or else the enclosing one, or else "llvm"."""
    return Target(target) if target is not None else Target.current() or Target("llvm")
