"""Options for all that is lowered and built inside a `with` block."""

from collections.abc import Iterable, Mapping
from typing import Any

from . import _core
from ._scopes import Scoped
from .kernel import _settings

UNROLL_DEFAULTS = {"auto_max_step": 0, "auto_max_depth": 8, "auto_max_extent": 0, "explicit_unroll": True}
_LOWERING_KEYS = ("tir.UnrollLoop", "tir.disable_vectorize")


class PassContext(Scoped):
    """`opt_level` is for graphs. `config` takes "tir.UnrollLoop", "tir.disable_vectorize" and any of `pass_configs`."""

    def __init__(
        self,
        opt_level: int = 2,
        required_pass: Iterable[str] | None = None,
        disabled_pass: Iterable[str] | None = None,
        config: Mapping[str, Any] | None = None,
    ) -> None:
        self.opt_level, self.config = opt_level, dict(config or {})
        self.required_pass, self.disabled_pass = list(required_pass or ()), list(disabled_pass or ())
        self.pass_configs = {key: value for key, value in self.config.items() if key not in _LOWERING_KEYS}
        _settings(self.pass_configs, None)
        for key in self.config.get("tir.UnrollLoop", ()):
            if key not in UNROLL_DEFAULTS:
                raise _core.ArgumentError(f"tir.UnrollLoop has no option {key!r}; it has {', '.join(UNROLL_DEFAULTS)}")

    @classmethod
    def current(cls) -> "PassContext":
        """That of the innermost `with` block, or else the default one."""
        return cls._innermost() or PassContext()
