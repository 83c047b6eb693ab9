"""Code that each thread runs for itself."""

from .tensors import output_window
from .values import Value, condition, expression
from .writer import Index

STEP_BOUND = 20


def thread_index(w):
    name = w.name("t")
    w.emit(f"{name} = T.get_thread_binding()")
    return Index(name, w.threads)


def term(w, indices, avoid):
    return expression(w, indices, avoid, depth=1).within(STEP_BOUND).cast("int32").text


def private_sum(w, thread):
    """A sum in a local, with control flow that differs between threads."""
    step = Index(w.name("k"), w.randint(1, 6))
    w.spend_on_each_run("elements", w.threads * step.count * 4)
    fragments = [tile for tile in w.tiles if tile.scope == "fragment" and w.chance(0.9)]
    total = w.name("total")
    if w.chance(0.5):
        w.emit(f'{total} = T.alloc_var("int32", init={w.randint(0, 3)})')
    else:
        w.emit(f'{total} = T.alloc_local(({step.count},), "int32")')
        w.emit(f"T.clear({total})")
        total = f"{total}[{w.choice(['0', f'{thread.text} % {step.count}'])}]"
    count = w.choice([str(step.count), f"{thread.text} % {step.count + 1}"])
    with w.under(f"for {step.text} in T.serial({count}):"):
        if w.chance(0.3):
            with w.under(f"if {condition(w, [thread, step], fragments)}:"):
                w.emit(w.choice(["break", "continue"]))
        w.emit(f"{total} += {term(w, [thread, step], fragments)}")
    return Value(total, 3 + STEP_BOUND * step.count)


def exchange(w):
    """Each thread puts a value in shared memory, and takes another's."""
    thread = thread_index(w)
    total = private_sum(w, thread)
    slots = w.new_tile((w.threads,), total.bound, scope="shared")
    w.emit(f"{slots.name}[{thread.text}] = {total.text}")
    if w.chance(0.5):
        w.emit("T.sync_threads()")
    other = f"{slots.name}[({thread.text} + {w.randint(1, 70)}) % {w.threads}]"
    if w.chance(0.5):
        taken = w.name("x")
        w.emit(f"{taken} = {other}")
        w.emit(f"{slots.name}[{thread.text}] = {taken}")
    window = output_window(w, (w.threads,), w.type_for(total.bound), total.bound)
    with w.under(f"if {condition(w, [thread])}:"):
        w.emit(f"{window.element([thread])} = {other}")


def tree_sum(w):
    """Halves the active threads in each round."""
    thread = thread_index(w)
    total = private_sum(w, thread)
    slots = w.new_tile((w.threads,), total.bound * w.threads, dtype=w.choice(["int32", "float32"]), scope="shared")
    w.emit(f"{slots.name}[{thread.text}] = {total.text}")
    level = w.name("k")
    with w.under(f"for {level} in T.serial({(w.threads - 1).bit_length()}):"):
        partner = f"{thread.text} + (1 << {level})"
        with w.under(f"if {thread.text} % (2 << {level}) == 0 and {partner} < {w.threads}:"):
            w.emit(f"{slots.name}[{thread.text}] += {slots.name}[{partner}]")
        if w.chance(0.5):
            w.emit("T.sync_threads()")


def atomic_by_each(w):
    thread = thread_index(w)
    total = private_sum(w, thread)
    cells = w.randint(1, 9)
    window = output_window(w, (cells,), w.choice(["int32", "float32"]), total.bound * w.threads * w.runs + 4, [])
    # Mostly the same for a whole warp, or for half of one.
    key = w.choice([thread.text, f"{thread.text} // {w.choice([16, 32, 32, 64])}", w.choice(w.indices).text])
    operation = w.choice(["add", "add", "max", "min"])
    w.emit(f"T.atomic_{operation}({window.element([Index(f'{key} % {cells}', cells)])}, {total.text})")


def vector_copy(w):
    """Each thread moves a run of elements through a local."""
    thread = thread_index(w)
    width = w.choice([2, 3, 4, 8])
    w.spend_on_each_run("elements", w.threads * width * 2)
    dtype = w.type_for(STEP_BOUND)
    local, lane = w.name("run"), Index(w.name("v"), width)
    at = Index(f"{thread.text} * {width} + {lane.text}", w.threads * width)
    fragments = [tile for tile in w.tiles if tile.scope == "fragment"]
    w.emit(f'{local} = T.alloc_local(({width},), "{dtype}")')
    with w.under(f"for {lane.text} in T.vectorized({width}):"):
        w.emit(f"{local}[{lane.text}] = {term(w, [Index(f'({at.text})', at.count)], fragments)}")
    window = output_window(w, (at.count,), dtype, STEP_BOUND)
    with w.under(f"for {lane.text} in T.vectorized({width}):"):
        w.emit(f"{window.element([at])} = {local}[{lane.text}]")
