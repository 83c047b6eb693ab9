"""Compile-time and run-time control flow, loops, names and macros."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright.language as T

X = np.array([5, -3, 0, 27, 12, -8, 1, 7], np.int32)


def per_element(run, body, x=X):
    """Runs the macro `body(value)` on each element."""

    @T.prim_func
    def mapped(A: T.Tensor(x.shape, "int32"), Out: T.Tensor(x.shape, "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(len(x)):
                Out[i] = body(A[i])

    return run(mapped, [1], x)


def assert_like_python(run, function):
    """`function(value, var)` gives the same as a macro as it does in Python, where `var` just returns its argument."""
    traced = T.macro(function)
    got = per_element(run, lambda value: traced(value, lambda init: T.alloc_var("int32", init)))
    assert_array_equal(got, [function(int(value), lambda init: init) for value in X])


def branches(x, var):
    result = var(0)
    if x > 10:
        result = 1
    elif x < 0 and not x < -5:
        result = 2
    elif 0 <= x < 2 or x == 7:
        result = 3 if x else 4
    else:
        result -= x
    return result


def steps(x, var):
    total = var(0)
    for k in range(x):
        total += k
    for k in range(x, -4, -3):
        total = total * 2 + k
    for k in range(1, 30, 7):
        total += k * x
    for k in range(-9, 9, x if x != 0 else 4):
        total += k * k
    return total


def jumps(x, var):
    total = var(0)
    for k in range(10):
        if k == x:
            break
        if k % 3 == 1:
            continue
        for j in range(k):
            if j > 2:
                break
            total += j + k
    return total


def collatz(x, var):
    n, count = var(abs(x)), var(0)
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        count += 1
    return count


def swaps(x, var):
    a, b = var(x), var(1)
    for _ in range(5):
        a, b = b, a + b
    before = [a, b]
    a = b = 1000
    return before[0] * 3 + before[1] + a + b


def rebinding(x, var):
    y = x + 1
    y = y * y
    y += 2
    z: T.int8 = y * 100
    first, *rest = (y + k for k in range(3))
    return z + first * sum(rest)


def restarts(x, var):
    total = var(0)
    for k in range(3):
        fresh = var(x)
        fresh += k
        total += fresh
    return total


@pytest.mark.parametrize("function", [branches, steps, jumps, collatz, swaps, rebinding, restarts])
def test_run_time_control_means_what_it_does_in_python(run, function):
    assert_like_python(run, function)


def test_only_the_taken_compile_time_branch_is_traced(run):
    @T.macro
    def body(x, table=None, mode="double"):
        if mode == "double":
            factor = 2
        else:
            factor = table[0]
        while table is not None:
            factor = table[1]
        return x * factor + ((table and table[0]) or 1) + (0 if table is None else table[0])

    assert_array_equal(per_element(run, body), X * 2 + 1)


def test_while_condition_may_have_effects(run):
    @T.macro
    def next_of(counter: T.Ref):
        counter += 1
        return counter

    @T.macro
    def body(x):
        counter = T.alloc_var("int32")
        total = T.alloc_var("int32")
        while next_of(counter) < x:
            if counter == 2:
                continue
            total += counter
        return total

    assert_array_equal(per_element(run, body), [sum(k for k in range(x) if k != 2) for x in X])


def test_macros_take_snapshots_unless_told_otherwise(run):
    @T.macro
    def overwrite(by_value, target: T.Ref, tile: T.SharedBuffer((2,), "int32")):
        target = 100
        tile[1] = by_value
        by_value = by_value + 1
        return target, by_value

    @T.macro
    def body(x):
        v = T.alloc_var(T.int32, init=x)
        pair = T.alloc_local((2,), "int32")
        hundred, more = overwrite(v, v, pair)
        overwrite(more, pair[0], pair)
        v[0] = v[0] + hundred
        return v + pair[0] + pair[1]

    assert_array_equal(per_element(run, body), 300 + X + 1)


def test_an_operand_is_read_before_a_later_macro_changes_it(run):
    @T.macro
    def bump(cell: T.Ref):
        cell += 10
        return 1

    @T.macro
    def body(x):
        cell = T.alloc_local(1, "int32")
        cell[0] = x
        return cell[0] * bump(cell[0]) + 1000 * cell[0]

    assert_array_equal(per_element(run, body), X + 1000 * (X + 10))


def test_recursive_macro_and_plain_loop_unroll_at_compile_time(run):
    @T.macro
    def power(x, n):
        if n == 0:
            return 1
        return x * power(x, n - 1)

    def polynomial(x):
        return sum(weight * power(x, n) for n, weight in enumerate([3, 0, -2, 1]))

    assert_array_equal(per_element(run, polynomial), 3 - 2 * X**2 + X**3)


def test_long_elif_chains_and_deep_loops_are_not_held_to_pythons_limit(run, load_source):
    chain = "".join(f"    elif x == {k}:\n        v = {k * k}\n" for k in range(1, 40))
    loops = "".join(f"{'    ' * (k + 1)}for i{k} in T.serial(1):\n" for k in range(19)) + "    " * 20 + "v += 1\n"
    start = "@T.macro\ndef body(x):\n    v = T.alloc_var('int32')\n    if x <= 0:\n        v = 0\n"
    source = f"{start}{chain}{loops}    return v\n"
    assert_array_equal(per_element(run, load_source(source)["body"]), X.clip(0) ** 2 + 1)


def test_rebinding_a_snapshot_in_a_loop_warns_and_carries_nothing(run):
    @T.macro
    def body(x):
        last = T.alloc_var("int32")
        for _ in T.serial(3):
            x = x + 1
            last = x
        return last

    with pytest.warns(SyntaxWarning, match="'x' is read and then assigned.*T.alloc_var"):
        assert_array_equal(per_element(run, body), X + 1)


def test_names_may_be_reused_by_later_loops_and_launches(run):
    @T.prim_func
    def reuse(Out: T.Tensor((2, 8), "int32")):
        with T.Kernel(1) as (b,):
            v = T.alloc_var("int32", 5)
            for i in T.Parallel(8):
                n = 2
                Out[b, i] = n * v
        with T.Kernel(1) as b:
            v = 3
            for i in T.parallel(8):
                n = 4
                Out[b + 1, i] = Out[0, 7 - i] + n * v + i

    assert_array_equal(run(reuse, [0]), [np.full(8, 10), 22 + np.arange(8)])


def test_nested_parallel_loops_act_as_one(run):
    @T.prim_func
    def nested(Rows: T.Tensor((5,), "int32"), Out: T.Tensor((5, 6, 7), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(5):
                base = Rows[i] * 100
                for j in T.Parallel(6):
                    for k in T.Parallel(7):
                        Out[i, j, k] = -1
                        if k == j:
                            continue
                        Out[i, j, k] = base + j * 10 + k

    i, j, k = np.indices((5, 6, 7))
    assert_array_equal(run(nested, [1], X[:5]), np.where(j == k, -1, X[i] * 100 + j * 10 + k))


def test_serial_loop_kinds(run):
    @T.prim_func
    def kinds(Out: T.Tensor((4, 12), "int32")):
        with T.Kernel(1, threads=1):
            T.clear(Out)
            for i, j in T.grid(3, 4):
                Out[0, i * 4 + j] = i * 10 + j
            for i in T.unroll(10, 0, -3):
                Out[1, i] = i
            for i in T.vectorized(4, 12):
                Out[2, i] = i
            for i in T.Pipelined(2, 5, num_stages=2):
                Out[3, i] = Out[3, i - 1] + i

    want = np.zeros((4, 12))
    want[0] = [i * 10 + j for i in range(3) for j in range(4)]
    want[1, 10:0:-3], want[2, 4:], want[3, 2:5] = range(10, 0, -3), range(4, 12), [2, 5, 9]
    assert_array_equal(run(kinds, [0]), want)


@pytest.mark.parametrize(
    ("shape", "workers", "group"), [((5, 11), 4, 4), ((4, 16), 7, 8), ((2, 3), 9, 8), ((3, 2, 5), 4, 2), ((13,), 5, 8)]
)
def test_persistent_loops_visit_each_tile_once(run, shape, workers, group):
    @T.prim_func
    def visit(Counts: T.Tensor(shape, "int32"), Trips: T.Tensor(workers, "int32")):
        with T.Kernel(workers, threads=1) as worker:
            for tile in T.Persistent(shape, workers, worker, group_size=group):
                T.atomic_add(Counts[tile], 1)
                Trips[worker] += 1

    counts, trips = np.zeros(shape, np.int32), np.zeros(workers, np.int32)
    run(visit, [], counts, trips)
    assert_array_equal(counts, np.ones(shape))
    assert trips.sum() == counts.size
    assert np.ptp(trips) <= 1


def test_a_nested_function_reads_a_variable_as_a_snapshot(run):
    @T.prim_func
    def nested(Out: T.Tensor((4,), "int32")):
        with T.Kernel(1, threads=1):
            v = T.alloc_var("int32", 5)

            def current():
                return v

            @T.macro
            def outer():
                @T.macro
                def inner():
                    old = v
                    v[0] = 7
                    Out[0] = old

                inner()
                w = v
                w += 1
                Out[1] = w

            first = current()
            outer()
            Out[2], Out[3] = v, first

    assert_array_equal(run(nested, [0]), [5, 8, 7, 5])
