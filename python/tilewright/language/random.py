"""Each thread's random numbers, which are those of cuRAND's Philox4x32-10 on every target."""

from ._trace import builder, refuse
from .values import Expr, handle_of


def rng_init(seed: object, seq: object = None, off: object = 0) -> None:
    """Starts this thread's generator, `off` numbers into the sequence `seq`, by default its own number in the grid."""
    builder().seed_random(handle_of(seed), None if seq is None else handle_of(seq), handle_of(off))


def rng_rand() -> Expr:
    """This thread's next 32 random bits, as uint32."""
    return Expr(builder().random_bits())


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Expr:
    """A float32: "uniform" above 0 and up to 1, or standard "normal"."""
    if bit != 32 or dist not in ("uniform", "normal"):
        refuse(f'T.rng_rand_float takes bit=32 and dist="uniform" or "normal", but got {bit!r} and {dist!r}')
    return Expr(builder().random_uniform() if dist == "uniform" else builder().random_normal())
