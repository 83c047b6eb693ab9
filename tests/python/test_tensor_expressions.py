"""Describing a computation."""

import gc

import pytest

import tilewright as tw
from tilewright import te


def test_an_operation_knows_its_axes_and_inputs():
    n = te.var("n")
    A, B = te.placeholder((n, 8), name="A"), te.placeholder((8,), "float16", "B")
    k = te.reduce_axis((2, 8), "k")
    C = te.compute((n,), lambda row: te.sum(A[row][k] * B(k), axis=k), name="C")
    assert (C.name, C.dtype, C.ndim, str(C.shape[0])) == ("C", "float32", 1, "n")
    assert [axis.name for axis in C.op.axis] == ["row"]
    assert C.op.reduce_axis[0].dom == (2, 6)
    assert {k: "found"}[C.op.reduce_axis[0]] == "found"
    assert C.op.input_tensors == C.op.input_tensors() == [A, B]
    assert C.op.output(0) == C


def test_an_element_keeps_its_tensor_alive():
    element = te.placeholder((4,), name="gone")[1] + 1
    gc.collect()
    assert [tensor.name for tensor in te.compute((), lambda: element).op.input_tensors] == ["gone"]


def test_a_tuple_reduction_gives_tensors_of_one_operation():
    def pick(x, y):
        return te.if_then_else(x[1] >= y[1], x[0], y[0]), te.max(x[1], y[1])

    argmax = te.comm_reducer(pick, lambda index, value: (-1, te.min_value(value)))
    A, k = te.placeholder((3, 5)), te.reduce_axis((0, 5))
    where, best = te.compute((6 / 2,), lambda *i: argmax((k, A[i[0], k]), axis=k), name="T")
    assert (where.op, where.dtype, best.dtype, best.name) == (best.op, "int32", "float32", "T.v1")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda A, k: te.compute((4,), lambda i: A[i]), "'A' has 2 dimensions, but is given 1"),
        (lambda A, k: te.compute((4,), lambda i, j: A[i, j]), "its function takes 2 indices"),
        (lambda A, k: te.compute((4,), lambda i: A[i, 0.5]), "must be an integer"),
        (lambda A, k: te.compute((4,), lambda i: A[i / 2, 0]), "ambiguous"),
        (lambda A, k: te.compute((4,), lambda i: te.sum(A[i, k], k) + 1), "whole body"),
        (lambda A, k: te.compute((4,), lambda i: te.sqrt(te.sum(A[i, k], k))), "whole body"),
        (lambda A, k: te.compute((4,), lambda i: te.sum(A[i, k], [k, k])), "over 'k' twice"),
        (lambda A, k: te.compute((4,), lambda i: te.sum(A[i, k], i)), "from te.reduce_axis"),
        (lambda A, k: te.placeholder((-1,)), "at least 0"),
        (lambda A, k: te.scan(A, te.placeholder((4, 5)), A), "must be a placeholder with the type and shape"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(tw.CompileError, match=message):
        make(te.placeholder((4, 4), name="A"), te.reduce_axis((0, 4), "k"))


def test_a_chain_past_the_limit_is_refused():
    tensor = te.placeholder((1,))
    with pytest.raises(tw.CompileError, match="more than 1024 operations"):
        for _ in range(1024):
            tensor = te.compute((1,), lambda i, before=tensor: before[i] + 1)
