"""Scalar expressions, each with a bound on its magnitude."""

from dataclasses import dataclass

from .program import EXACT, INPUT_BOUND
from .tensors import input_window, table

WORKING_TYPES = ["int32"] * 4 + ["float32"] * 4 + ["float16", "bfloat16", "int64", "float64"]


@dataclass
class Value:
    text: str
    bound: int

    def within(self, bound):
        """Folded into range by a remainder, so that a wrong value most likely stays wrong."""
        if self.bound <= bound:
            return self
        bound = min(bound, 1021)
        return Value(f'(T.cast({self.text}, "int32") % {2 * bound + 1} - {bound})', bound)

    def cast(self, dtype):
        value = self.within(EXACT[dtype] // 2)
        return Value(f'T.cast({value.text}, "{dtype}")', value.bound)


def position(w, extent, indices):
    """An index below `extent`: plain, shifted, reversed or scattered."""
    fitting = [index for index in indices if index.count == extent] or [i for i in indices if i.count <= extent]
    if extent == 1 or not indices or w.chance(0.05):
        return str(w.randrange(extent))
    if fitting and w.chance(0.8):
        index = w.choice(fitting)
        shifted = f"{index.text} + {w.randint(0, extent - index.count)}"
        rotated = f"({index.text} + {w.randint(1, 9)}) % {extent}"
        return w.choice([index.text] * 6 + [shifted, rotated, f"{extent - 1} - {index.text}"])
    a, b = w.choice(indices).text, w.choice(indices + w.indices).text
    mixed = w.choice([a, f"{a} // {w.choice([2, 3, 8])}", f"({a} * {w.randint(2, 5)} + {b})", f"({a} ^ {b})"])
    return f"{mixed} % {extent}"


def element(w, indices, avoid):
    """Of a tile that is not in `avoid`, which the statement writes."""
    tile = w.source(lambda tile: tile not in avoid)
    if tile.shape == tuple(index.count for index in indices) and w.chance(0.75):
        at = [index.text for index in indices]
    else:
        at = [position(w, extent, indices) for extent in tile.shape]
    return Value(f"{tile.name}[{', '.join(at)}]", tile.bound)


def bit_field(w, index):
    """Unpacks small integers, of which neighbours along the index share a word."""
    bits, count = w.choice([2, 3, 4, 4]), w.choice([2, 4])
    word = f"({index.text} // {count} * 40503 - {w.randrange(1 << 16)})"
    return Value(f"(({word} >> {index.text} % {count} * {bits} & {2**bits - 1}) - {w.randint(0, 8)})", 15)


def leaf(w, indices, avoid):
    kind = w.random()
    if kind < 0.05 and indices:
        return bit_field(w, indices[-1])
    if kind < 0.65 and any(tile not in avoid for tile in w.tiles):
        return element(w, indices, avoid)
    if kind < 0.78 and indices:
        used = [index for index in indices if w.chance(0.7)] or indices
        window = input_window(w, [index.count for index in used], w.type_for(INPUT_BOUND))
        return Value(window.element(used), INPUT_BOUND)
    if kind < 0.93:
        index = w.choice(indices + w.indices + w.variables)
        return Value(index.text, index.count)
    return Value(str(w.randint(-3, 3)), 3)


def expression(w, indices, avoid=(), dtype=None, depth=2):
    dtype = dtype or w.choice(WORKING_TYPES)
    if depth == 0 or w.chance(0.2):
        return leaf(w, indices, avoid).cast(dtype)
    a, b = (expression(w, indices, avoid, dtype, depth - 1) for _ in range(2))
    larger = max(a.bound, b.bound)
    options = [
        *[Value(f"({a.text} + {b.text})", a.bound + b.bound)] * 3,
        *[Value(f"({a.text} * {b.text})", a.bound * b.bound)] * 2,
        Value(f"({a.text} - {b.text})", a.bound + b.bound),
        Value(f"T.{w.choice(['min', 'max'])}({a.text}, {b.text})", larger),
        Value(f"(T.abs({a.text}) - {b.text})", a.bound + b.bound),
        Value(f"T.if_then_else({a.text} {w.choice(['<', '>=', '!='])} {w.randint(0, 2)}, {b.text}, -{a.text})", larger),
    ]
    if dtype.startswith("int"):
        options += [
            Value(f"({a.text} {w.choice(['//', '%'])} {w.choice([2, 3, 4, -3])} + {b.text})", a.bound + b.bound + 4),
            Value(f"({a.text} {w.choice('^&|')} {b.text})", 2 * larger),
            Value(f"({a.text} // (T.abs({b.text}) + 1))", a.bound),
        ]
    return w.choice([value for value in options if value.bound <= EXACT[dtype]])


def comparison(w, index):
    if w.chance(0.5):
        return f"{index.text} {w.choice(['<', '>=', '==', '!='])} {w.randrange(index.count)}"
    return f"{index.text} % {w.randint(2, 3)} {w.choice(['==', '!='])} 0"


def uniform_condition(w):
    kind = w.random()
    if kind < 0.1:
        return f"({uniform_condition(w)} {w.choice(['and', 'or'])} {uniform_condition(w)})"
    if kind < 0.2 and w.tiles:
        return f"{element(w, [], ()).cast('int32').text} >= 0"
    if kind < 0.6:
        return f"{table(w, 0, 2)} != 0"
    return comparison(w, w.choice(w.indices + w.loops + w.variables))


def edge(w, indices):
    """A condition that is linear in a tile's indices, and moves with the blocks and the loops around it."""
    if w.chance(0.2):
        first, second = edge(w, indices), edge(w, indices)
        return w.choice([f"({first} and {second})", f"({first} or {second})", f"(not {first})"])
    inner = w.choice(indices)
    left = f"{w.choice(w.indices[-2:]).text} * {inner.count} {w.choice('+++-')} {inner.text}"
    right = str(w.randint(0, 3 * inner.count))
    if others := [index for index in indices if index is not inner and w.chance(0.6)]:
        right += f" + {w.choice(w.indices).text} * {others[0].count} + {others[0].text} * {w.choice([1, 1, 2, -1])}"
    return f"({left} {w.choice(['<', '<=', '>', '>='])} {right})"


def condition(w, indices, avoid=()):
    """One that differs between the points of a loop."""
    if w.chance(0.5):
        return f"{leaf(w, indices, avoid).cast('int32').text} + {w.choice(indices).text} % 2 > 0"
    return comparison(w, w.choice(indices))
