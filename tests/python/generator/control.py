"""Control flow, and the scopes that it opens."""

from contextlib import contextmanager

from .tensors import store_tile, table
from .values import uniform_condition
from .writer import Index, NoRoomError

MAX_DEPTH = 4


def statements(w, count):
    """Writes that many statements from the kernel's menu, or fewer if the budgets run out."""
    for _ in range(count * 4):
        if count > 0 and w.attempt(w.choice(w.menu)):
            count -= 1


@contextmanager
def scope(w):
    """Stores the tiles that end with the scope, unless another statement has shown their contents."""
    tiles, variables, lines = len(w.tiles), len(w.variables), len(w.lines)
    try:
        yield
        for tile in w.tiles[tiles:]:
            if tile.unread or w.chance(0.1 * w.irregularity):
                w.attempt(lambda w, tile=tile: store_tile(w, tile))
        if len(w.lines) == lines:
            w.emit("pass")
    finally:
        del w.tiles[tiles:], w.variables[variables:]


@contextmanager
def body(w, header):
    if w.depth == MAX_DEPTH:
        raise NoRoomError
    with w.under(header), scope(w):
        yield


@contextmanager
def perhaps_branch(w, probability):
    if w.chance(probability):
        with body(w, f"if {uniform_condition(w)}:"):
            yield
    else:
        yield


def loop_bounds(w, count):
    """Arguments that keep the index from 0 up to `count`."""
    if w.irregularity == 0:
        return str(count)
    kind = w.random()
    if w.irregularity < 1 and kind < 0.9 - w.irregularity / 2:
        # Lengths that grow or shrink along an axis of the grid, as causal ones do.
        block = w.choice(w.blocks)
        part = f"{block.text} * {count} // {block.count}"
        return w.choice([str(count)] * 3 + [f"{part} + 1", f"{part}, {count}"])
    if kind < 0.55:
        return str(count)
    if kind < 0.7:
        return table(w, 0, count)
    if kind < 0.8:
        return f"T.min({w.choice(w.indices).text} + 1, {count})"
    if kind < 0.9:
        return f"{w.choice(w.indices).text} % {count + 1}, {count}"
    return f"{w.randint(0, count - 1)}, {table(w, -1, count)}"


@contextmanager
def loop(w, count, pipelined):
    step = Index(w.name("k"), count)
    if pipelined:
        steps = f"T.Pipelined({loop_bounds(w, count)}, num_stages={w.choice([0, 1, 2, 2, 3, 3, 4, 5, 8])})"
    else:
        plain = f"{w.choice(['T.serial', 'range'])}({loop_bounds(w, count)})"
        steps = w.choice([plain] * 4 + [f"T.serial({count - 1}, -1, {-w.randint(1, 2)})", f"T.unroll({count})"])
    w.loops.append(step)
    try:
        with body(w, f"for {step.text} in {steps}:"):
            yield step
    finally:
        w.loops.pop()


def repeat(w):
    with loop(w, w.randint(1, 5), pipelined=w.chance(0.6)):
        statements(w, w.randint(2, 4))


def repeat_while(w):
    counter, step = w.name("counter"), Index(w.name("k"), w.randint(1, 4))
    w.emit(f'{counter} = T.alloc_var("int32", init=0)')
    header = f"while {counter} < {table(w, 0, step.count)}:"
    w.loops.append(step)
    try:
        with body(w, header):
            w.emit(f"{step.text} = {counter}")
            w.emit(f"{counter} += 1")
            statements(w, w.randint(1, 3))
    finally:
        w.loops.pop()


def branch(w):
    with body(w, f"if {uniform_condition(w)}:"):
        statements(w, w.randint(1, 3))
    if w.chance(0.4):
        with body(w, "else:"):
            statements(w, w.randint(1, 2))


def jump(w):
    if not w.loops:
        raise NoRoomError
    with w.under(f"if not ({uniform_condition(w)}):"):
        w.emit(w.choice(["break", "continue"]))


def change_variable(w):
    """A variable that is the same in all threads, and steers later conditions and values."""
    if not w.variables or w.chance(0.2):
        w.variables.append(Index(w.name("state"), w.randint(2, 7)))
        w.emit(f'{w.variables[-1].text} = T.alloc_var("int32", init=1)')
    variable = w.choice(w.variables)
    w.emit(f"{variable.text} = ({variable.text} + {table(w, 0, 3)}) % {variable.count}")
