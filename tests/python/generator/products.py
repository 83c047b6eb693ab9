"""Matrix products."""

from . import control, tiles
from .program import EXACT, INPUT_BOUND
from .tensors import listed, load_into
from .values import Value, comparison

# The operands' type, the accumulator's, and the largest sum that is exact. Tensor cores sum float8 in fewer bits.
TYPES = [
    *[("float16", "float32", 2**22)] * 5,
    *[("bfloat16", "float32", 2**22)] * 3,
    *[("float32", "float32", 2**22)] * 2,
    ("int8", "int32", 2**22),
    ("float16", "float16", EXACT["float16"]),
    ("float8_e4m3fn", "float32", 2**12),
]


class Product:
    """The choices for a product that may be repeated `steps` times into one accumulator."""

    def __init__(self, w, steps=1, m=None, k=None):
        self.w = w
        self.m, self.n = m or w.choice(w.extents), w.choice(w.extents)
        self.k = k or w.choice([*w.extents, 16, 32, 32, 64])
        self.transpose_a, self.transpose_b = w.chance(0.25), w.chance(0.5)
        total = self.k * INPUT_BOUND**2 * steps
        self.dtype, sum_type, limit = w.pick([types for types in TYPES if types[2] >= total + INPUT_BOUND])
        w.spend_on_each_run("products", self.m * self.n * self.k * steps)
        self.c = w.accumulator(
            (self.m, self.n),
            total,
            lambda tile: tile.scope == "fragment" and tile.dtype == sum_type and tile.bound <= limit,
        )
        if self.c is None:
            spare = min(total * w.choice([0, 0, 8]), limit - total - INPUT_BOUND)
            self.c = tiles.new_accumulator(w, (self.m, self.n), total + spare, dtype=sum_type, scope="fragment")
            self.c.room = spare

    def operand(self, shape, along, transposed, in_registers):
        """Loads or computes an operand, or finds one, and gives its text."""
        w = self.w
        if transposed:
            shape, along = shape[::-1], along and along[::-1]

        def suits(tile):
            holds = len(tile.shape) == 2 and tile.shape[0] >= shape[0] and tile.shape[1] >= shape[1]
            return holds and tile.dtype == self.dtype and tile.bound <= INPUT_BOUND and tile is not self.c

        if any(map(suits, w.tiles)) and w.chance(0.15):
            return tiles.part(w, w.source(suits), shape)
        whole = list(shape)
        if w.chance(0.1):
            whole[w.randrange(2)] *= 2
        scope = "fragment" if w.chance(in_registers) else "shared"
        tile = w.new_tile(whole, INPUT_BOUND, dtype=self.dtype, scope=scope)
        load_into(w, tile, along)
        tile.unread = False
        return tiles.part(w, tile, shape)

    def load_a(self, along=None):
        return self.operand((self.m, self.k), along, self.transpose_a, 0.15)

    def load_b(self, along=None):
        return self.operand((self.k, self.n), along, self.transpose_b, 0.05)

    def multiply(self, a, b):
        w = self.w
        options = [f"transpose_{name}=True" for name, on in (("A", self.transpose_a), ("B", self.transpose_b)) if on]
        if w.chance(0.15):
            options.append(f"policy=T.GemmWarpPolicy.{w.choice(['FullRow', 'FullCol'])}")
        if w.chance(0.15):
            options.append(f"clear_accum={w.choice(['True', f'{w.indices[-1].text} == 0'])}")
        w.emit(f"T.gemm({', '.join([a, b, self.c.name, *options])})")

    def along(self, step):
        """The indices that move the tiles of A and of B, as in a tiled matrix product."""
        row, column = ([*self.w.blocks[::-1], None])[:2]
        return [row, step], [step, column]


def product(w):
    plan = Product(w)
    plan.multiply(plan.load_a(), plan.load_b())


def product_loop(w):
    steps = w.randint(1, 7)
    plan = Product(w, steps)
    outer_a = plan.load_a() if w.chance(0.15) else None
    with control.loop(w, steps, pipelined=w.chance(0.9)) as step, control.perhaps_branch(w, 0.2):
        along_a, along_b = plan.along(step)
        a, b = outer_a or plan.load_a(along_a), plan.load_b(along_b)
        if w.chance(0.15):
            control.statements(w, 1)
        with control.perhaps_branch(w, 0.15):
            plan.multiply(a, b)
        if w.chance(0.15):
            control.statements(w, 1)


def chained_products(w):
    """One product feeds another from registers, with a reduction between them, as in attention."""
    steps = w.randint(1, 5)
    second = Product(w, steps, k=w.choice(w.extents))
    second.transpose_a = False
    width = w.choice([*w.extents, 32, 64])
    query = w.new_tile((second.m, width), INPUT_BOUND, dtype=second.dtype, scope="shared")
    load_into(w, query)
    bound = width * INPUT_BOUND**2
    peak = w.new_tile((second.m,), bound, dtype="float32", scope="fragment")
    w.emit(f"T.fill({peak.name}, -3)")
    with control.loop(w, steps, pipelined=True) as step:
        w.spend_on_each_run("products", second.m * second.k * width)
        key = w.new_tile((second.k, width), INPUT_BOUND, dtype=second.dtype, scope="shared")
        load_into(w, key, [step, None])
        sum_type = "int32" if second.dtype == "int8" else "float32"
        scores = w.new_tile((second.m, second.k), bound, dtype=sum_type, scope="fragment")
        weights = w.new_tile(
            scores.shape, INPUT_BOUND, dtype=second.dtype, scope=w.choice(["fragment"] * 3 + ["shared"])
        )
        w.emit(f"T.gemm({query.name}, {key.name}, {scores.name}, transpose_B=True, clear_accum=True)")
        w.emit(f"T.reduce_max({scores.name}, {peak.name}, dim=1, clear=False)")
        with w.parallel(scores.shape) as (i, j):
            value = Value(f"({scores.name}[{listed([i, j])}] - {peak.name}[{i.text}])", 2 * bound).within(INPUT_BOUND)
            mask = w.choice([f"{step.text} * {j.count} + {j.text} <= {i.text}", comparison(w, step)])
            w.emit(f"{weights.name}[{listed([i, j])}] = T.if_then_else({mask}, {value.text}, 0)")
        second.multiply(weights.name, second.load_b([step, None]))
        for tile in (query, key, scores, weights):
            tile.unread = False


def running_sum(w):
    """Row sums that a loop gathers, with a change of sign in each step, and that then flip some rows."""
    steps = w.randint(1, 4)
    source = w.source(lambda tile: len(tile.shape) == 2)
    rows, columns = source.shape
    w.spend_on_each_run("elements", rows * columns * (steps + 1))
    bound = source.bound * columns
    total = tiles.new_accumulator(w, (rows,), bound * steps + 1, dtype="int32", scope="fragment")
    total.room = 0
    with control.loop(w, steps, pipelined=w.chance(0.5)) as step:
        sums = w.new_tile((rows,), bound, dtype="int32", scope="fragment")
        sums.unread = w.chance(0.1)
        w.emit(f"T.reduce_sum({source.name}, {sums.name}, dim=1)")
        with w.parallel((rows,)) as (i,):
            own, new = f"{total.name}[{i.text}]", f"{sums.name}[{i.text}]"
            w.emit(f"{own} = {own} * (({i.text} + {step.text}) % 3 - 1) + {new}")
    flipped = w.new_tile(source.shape, source.bound, dtype="int32", scope="fragment")
    w.emit(f"T.copy({source.name}, {flipped.name})")
    with w.parallel(source.shape) as at, w.under(f"if {total.name}[{at[0].text}] > 0:"):
        w.emit(f"{flipped.name}[{listed(at)}] *= -1")
