"""From a seed to a program."""

from . import control, products, tensors, threads, tiles
from .program import Tensor
from .writer import Index, Writer

TILE_STATEMENTS = {
    tensors.load: 6,
    tensors.gather: 1,
    tensors.load_cut_short: 1,
    tensors.load_earlier_result: 2,
    tensors.store: 1,
    tensors.round_trip: 1,
    tensors.atomic_store: 2,
    tiles.start_sum: 2,
    tiles.compute: 6,
    tiles.update: 5,
    tiles.sum_by_hand: 1,
    tiles.copy: 3,
    tiles.transpose: 1,
    tiles.copy_reshaped: 1,
    tiles.update_first_rows: 1,
    tiles.fill_part: 1,
    tiles.reduce: 5,
    tiles.scan: 2,
    tiles.histogram: 1,
    products.product: 2,
    products.product_loop: 1,
    products.running_sum: 1,
    control.repeat: 6,
    control.repeat_while: 1,
    control.branch: 3,
    control.jump: 1,
    control.change_variable: 1,
}
THREAD_STATEMENTS = {threads.exchange: 5, threads.tree_sum: 3, threads.atomic_by_each: 3, threads.vector_copy: 4}
ODD_EXTENTS = [1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 24, 31, 32, 33, 40, 48, 64, 72, 100]


def grid(w, counts):
    """The block indices, and the text of the launch's extents."""
    blocks = [Index(w.name("b"), count) for count in counts]
    extents = [str(count) for count in counts]
    if w.chance(w.dynamism):
        sizer = Tensor(w.name("Sizer"), (counts[0] * 4 - w.randrange(4),), "int8", dynamic=(0,))
        w.program.tensors.append(sizer)
        extents[0] = f"T.ceildiv({sizer.size_text(0)}, 4)"
    return blocks, ", ".join(extents)


def write_kernel(w):
    style = w.choice(["odd"] * 4 + ["even"] * 2 + ["products"] * 3 + ["many blocks"])
    counts = [w.choice([1, 1, 2, 2, 3, 4]) for _ in range(w.choice([1, 1, 2, 2, 3]))]
    thread_count = w.choice([32, 64, 128, 128, 128, 256])
    if style == "odd":
        extents = w.sample(ODD_EXTENTS, 3)
        thread_count = w.choice([thread_count, thread_count, 1, 7, 33, 48, 96, 100, 160, 384])
    elif style == "even":
        extents = w.sample([8, 16, 16, 32, 32, 64], 2)
    elif style == "products":
        extents = w.choice([[64], [64, 128], [64, 128], [128], [64, 32], [64, 96], [128, 40], [64, 256], [64, 192]])
        thread_count = w.choice([128, 128, 128, 256, 256, 64])
        counts = counts[:2]
    else:
        extents = w.choice([[4, 9], [8, 16], [16], [64, 16]])
        counts = w.choice([[w.randint(130, 300)], [w.randint(5, 20), w.randint(5, 20)]])

    blocks, launch = grid(w, counts)
    w.start_kernel(thread_count, blocks, extents)
    weights = TILE_STATEMENTS | (THREAD_STATEMENTS if w.chance(0.25) else {})
    w.menu = [statement for statement, weight in weights.items() for _ in range(weight)]
    if w.chance(0.1):
        w.emit(f"T.use_swizzle({w.randint(1, 5)})")
    with control.scope(w):
        if style == "products" or w.chance(0.2):
            opening = w.choice([products.product_loop] * 2 + [products.chained_products])
            any(w.attempt(opening) for _ in range(8))
        while not w.tiles and not w.attempt(tensors.load):
            w.extents = [*w.extents, 2]
        control.statements(w, w.randint(0, 2) if style == "products" else w.randint(2, 7))

    header = f"    with T.Kernel({launch}, threads={thread_count}) as ({tensors.listed(blocks)},):"
    w.program.body += [header] + [f"        {line}" for line in w.declarations + w.lines]


def generate(seed):
    w = Writer(seed)
    for _ in range(2 if w.chance(0.1) else 1):
        write_kernel(w)
    return w.program
