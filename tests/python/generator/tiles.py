"""Statements that compute on tiles."""

import math

from .program import EXACT, INPUT_BOUND
from .tensors import listed, load_into, table
from .values import Value, condition, edge, expression, position
from .writer import Index

REDUCIBLE_TYPES = [dtype for dtype in EXACT if EXACT[dtype] > EXACT["float8_e4m3fn"]] + ["float32"] * 6


def initialize(w, tile):
    if w.chance(0.3):
        load_into(w, tile)
    else:
        w.emit(f"T.clear({tile.name})" if w.chance(0.7) else f"T.fill({tile.name}, {w.randint(-3, 3)})")


def new_accumulator(w, shape, room, **options):
    tile = w.new_tile(shape, INPUT_BOUND, room, **options)
    initialize(w, tile)
    return tile


def start_sum(w):
    """A tile that later statements, in loops too, can add to."""
    shape = w.choice(w.tiles).shape if w.tiles else w.shape()
    new_accumulator(w, shape[: w.randint(1, len(shape))], w.choice([1000, 2**16]))


def part(w, tile, shape):
    """A window of that shape, which sometimes moves with a loop."""
    slices = []
    for size, extent in zip(tile.shape, shape, strict=True):
        start = str(w.choice([0, size - extent, w.randint(0, size - extent)]))
        if size >= 2 * extent and w.chance(0.3):
            start = f"{w.choice(w.indices).text} % {size // extent} * {extent}"
        slices.append(":" if size == extent else f"{start} : {start} + {extent}")
    return tile.name if tile.shape == tuple(shape) else f"{tile.name}[{', '.join(slices)}]"


def compute(w):
    """Fills a tile from an expression."""
    shape = w.choice(w.tiles).shape if w.tiles and w.chance(0.7) else w.shape()
    tile = w.destination(shape, w.choice([INPUT_BOUND, INPUT_BOUND, 100, 2000]))
    with w.parallel(shape) as at:
        value = expression(w, at, [tile]).within(tile.base)
        if w.chance(0.2):
            snapshot = w.name("x")
            w.emit(f"{snapshot} = {value.text}")
            value = Value(snapshot, value.bound)
        if w.chance(0.8):
            w.emit(f"{tile.name}[{listed(at)}] = {value.text}")
            return
        with w.under(f"if {condition(w, at, [tile])}:"):
            w.emit(f"{tile.name}[{listed(at)}] = {value.text}")
        with w.under("else:"):
            w.emit(f"{tile.name}[{listed(at)}] = {expression(w, at, [tile], depth=1).within(tile.base).text}")


def update(w):
    """Changes all or some of a tile in place."""
    tile = w.pick(w.tiles)
    tile.unread = True
    with w.parallel([extent if w.chance(0.8) else w.randint(1, extent) for extent in tile.shape]) as at:
        target = f"{tile.name}[{listed(at)}]"
        old = Value(target, tile.bound).cast("int32")
        change = expression(w, at, [tile], "int32", depth=1).within(100)
        line = f"{target} = {Value(f'({old.text} + {change.text})', old.bound + change.bound).within(tile.base).text}"
        if tile.room >= change.bound * w.trips and tile.dtype in REDUCIBLE_TYPES:
            tile.room -= change.bound * w.trips
            line = f'{target} += T.cast({change.text}, "{tile.dtype}")'
        if w.chance(0.7):
            w.emit(line)
            return
        with w.under(f"if {condition(w, at, [tile])}:"):
            w.emit(line)


def mask(w, tile=None):
    """Sets the elements on one side of an edge to a constant."""
    tile = tile or w.pick(w.tiles)
    tile.unread = True
    with w.parallel(tile.shape) as at:
        target, constant = f"{tile.name}[{listed(at)}]", str(w.randint(-3, 3))
        if w.chance(0.3):
            with w.under(f"if {edge(w, at)}:"):
                w.emit(f"{target} = {constant}")
        else:
            sides = w.sample([target if w.chance(0.8) else "0", constant], 2)
            w.emit(f"{target} = T.if_then_else({edge(w, at)}, {', '.join(sides)})")


def flip_rows(w, tile, flags):
    """Clears or negates the rows of a tile that a vector picks out."""
    tile.unread = True
    with w.parallel(tile.shape) as at:
        flag = Value(f"{flags.name}[{at[0].text}]", flags.bound).cast("int32").text
        with w.under(f"if {flag} {w.choice(['% 3 == 0', '> 0', '> 4', '!= 1'])}:"):
            w.emit(f"{tile.name}[{listed(at)}] *= {w.choice([-1, -1, 0])}")


def flip_flagged_rows(w):
    tile = w.source(lambda tile: len(tile.shape) == 2 and tile.dtype in REDUCIBLE_TYPES)
    flags = w.new_tile(tile.shape[:1], tile.bound, dtype=w.type_for(tile.bound, REDUCIBLE_TYPES), scope="fragment")
    w.emit(f"T.reduce_{w.choice(['max', 'min'])}({tile.name}, {flags.name}, dim=1)")
    flip_rows(w, tile, flags)


def compute_in_halves(w):
    """Arithmetic that stays in one 16-bit type."""
    dtype, shape = w.choice(["float16", "bfloat16"]), w.shape()
    tile = w.new_tile(shape, 100, dtype=dtype, scope="fragment")
    with w.parallel(shape) as at:
        w.emit(f"{tile.name}[{listed(at)}] = {expression(w, at, [tile], dtype).within(100).text}")


def sum_by_hand(w):
    """A serial loop inside a parallel one."""
    step = Index(w.name("k"), w.choice([2, 3, *w.extents]))
    shape = w.shape()[:2]
    w.spend_on_each_run("elements", math.prod(shape) * step.count)
    tile = w.new_tile(shape, 20 * step.count, dtype=w.choice(["float32", "int32"]))
    with w.parallel(shape) as at:
        w.emit(f"{tile.name}[{listed(at)}] = 0")
        with w.under(f"for {step.text} in T.serial({step.count}):"):
            w.emit(f"{tile.name}[{listed(at)}] += {expression(w, [*at, step], [tile], depth=1).within(20).text}")


def copy(w):
    source = w.source()
    w.spend_on_each_run("elements", math.prod(source.shape))
    others = [tile for tile in w.tiles if len(tile.shape) == len(source.shape) and tile.base >= source.bound]
    if not others or w.chance(0.5):
        w.emit(f"T.copy({source.name}, {w.destination(source.shape, source.bound, [source]).name})")
        return
    # Windows, which overlap if both are of one tile.
    target = w.choice(others)
    target.unread = True
    shape = [w.choice([min(sizes), w.randint(1, min(sizes))]) for sizes in zip(source.shape, target.shape, strict=True)]
    w.emit(f"T.copy({part(w, source, shape)}, {part(w, target, shape)})")


def transpose(w):
    source = w.source(lambda tile: len(tile.shape) == 2 and 1 not in tile.shape)
    w.spend_on_each_run("elements", math.prod(source.shape))
    w.emit(f"T.transpose({source.name}, {w.destination(source.shape[::-1], source.bound, [source]).name})")


def copy_reshaped(w):
    """Reads a tile through a view of another shape."""
    source = w.source()
    size = math.prod(source.shape)
    w.spend_on_each_run("elements", size)
    rows = w.choice([rows for rows in range(1, 65) if size % rows == 0])
    shape = w.choice([(size,), (rows, size // rows), (size // rows, rows)])
    w.emit(f"T.copy(T.reshape({source.name}, {shape}), {w.destination(shape, source.bound, [source]).name})")


def update_first_rows(w):
    """A parallel loop whose extent is known only at run time."""
    tile = w.pick(w.tiles)
    tile.unread = True
    with w.parallel(tile.shape, rows=table(w, 0, tile.shape[0])) as at:
        w.emit(f"{tile.name}[{listed(at)}] = {expression(w, at, [tile], depth=1).within(tile.base).text}")


def fill_part(w):
    tile = w.pick(w.tiles)
    tile.unread = True
    w.emit(f"T.fill({part(w, tile, [w.randint(1, extent) for extent in tile.shape])}, {w.randint(-3, 3)})")


def reduce(w):
    source = w.source()
    w.spend_on_each_run("elements", math.prod(source.shape))
    axis = w.randrange(len(source.shape))
    kept = (1,) if len(source.shape) == 1 or w.chance(0.15) else ()
    shape = source.shape[:axis] + kept + source.shape[axis + 1 :]
    kind = w.choice(["sum", "sum", "max", "min", "absmax"])
    bound = source.bound * (source.shape[axis] if kind == "sum" else 1)

    def suits(tile):
        return tile is not source and tile.dtype in REDUCIBLE_TYPES

    if kind == "sum":
        target = w.accumulator(shape, bound, suits)
    else:
        target = next((tile for tile in w.tiles if tile.shape == shape and tile.base >= bound and suits(tile)), None)
    clear = target is None or (w.chance(0.2) and target.base >= bound)
    if target is None:
        target = w.new_tile(shape, bound, dtype=w.type_for(bound, REDUCIBLE_TYPES))
    target.unread = True
    w.emit(f"T.reduce_{kind}({source.name}, {target.name}, dim={axis}, clear={clear})")


def scan(w):
    source = w.source()
    w.spend_on_each_run("elements", math.prod(source.shape))
    axis = w.randrange(len(source.shape))
    bound = source.bound * source.shape[axis]
    target = w.new_tile(source.shape, bound, dtype=w.type_for(bound, REDUCIBLE_TYPES))
    options = f"dim={axis}, reverse={w.chance(0.3)}"
    if w.chance(0.5):
        w.emit(f"T.cumsum({source.name}, {target.name}, {options})")
    else:
        w.emit(f"T.copy({source.name}, {target.name})")
        w.emit(f"T.cumsum({target.name}, {options})")


def histogram(w):
    """Atomics on shared memory."""
    shape = w.shape()
    dtype = w.choice(["int32", "float32"])
    bins = new_accumulator(w, (w.randint(1, 70),), 0, dtype=dtype, scope="shared")
    with w.parallel(shape) as at:
        key = position(w, bins.shape[0], at)
        if w.chance(0.5):
            key = f"{expression(w, at, [bins], 'int32', depth=1).text} % {bins.shape[0]}"
        w.emit(f"T.atomic_add({bins.name}[{key}], {expression(w, at, [bins], depth=1).within(9).text})")
    bins.bound += 9 * math.prod(shape)
