"""The library's attention and decode kernels, against NumPy in float64."""

import itertools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tilewright as tw
from tilewright import kernels
from tilewright.kernels._dispatch import machine_for
from tilewright.kernels.attention import attention_forward
from tilewright.kernels.attention_backward import attention_gradients
from tilewright.kernels.decode import decode_step


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype("float16")


def exact_attention(q, k, v, d_out, causal):
    """The result and the three gradients for one sequence of (length, heads, dim)."""
    group, scale = q.shape[1] // k.shape[1], q.shape[2] ** -0.5
    q, k, v, d_out = (x.astype("float64").swapaxes(0, 1) for x in (q, k.repeat(group, 1), v.repeat(group, 1), d_out))
    rows, columns = q.shape[1], k.shape[1]
    p = np.exp(q @ k.mT * scale) * np.tri(rows, columns, columns - rows if causal else columns)
    p /= np.maximum(p.sum(-1, keepdims=True), 1e-300)
    out = p @ v
    ds = p * (d_out @ v.mT - (out * d_out).sum(-1, keepdims=True)) * scale
    dk, dv = (x.reshape(len(x) // group, group, *x.shape[1:]).sum(1) for x in (ds.mT @ q, p.mT @ d_out))
    return [x.swapaxes(0, 1) for x in (out, ds @ k, dk, dv)]


def attend(run, q, k, v, d_out, starts, causal):
    def both(q, k, v, d_out, starts):
        options = {"causal": causal, "starts": starts, "target": run.target}
        out, log_sum = kernels.attention(q, k, v, return_log_sum=True, **options)
        return [out, *kernels.attention_backward(q, k, v, out, log_sum, d_out, **options)]

    return run.call(both, q, k, v, d_out, starts)


def assert_close(result, exact):
    assert_allclose(result, exact, rtol=3e-3, atol=3e-3)


@pytest.mark.parametrize(
    ("queries", "keys", "dim", "causal"),
    [(140, 140, 128, True), (70, 150, 64, False), (33, 200, 64, True), (90, 20, 64, True), (70, 70, 256, False)],
)
def test_attention_and_its_gradients(run, queries, keys, dim, causal):
    batch, heads, kv_heads = (2, 4, 2) if queries < 64 else (1, 1, 1)
    q, d_out = (normal(seed, batch, queries, heads, dim) for seed in (0, 1))
    k, v = (normal(seed, batch, keys, kv_heads, dim) for seed in (2, 3))
    results = attend(run, q, k, v, d_out, None, causal)
    for b in range(batch):
        for result, exact in zip(results, exact_attention(q[b], k[b], v[b], d_out[b], causal), strict=True):
            assert_close(result[b], exact)


@pytest.mark.parametrize("causal", [False, True])
def test_packed_sequences_see_only_themselves(run, causal):
    starts = np.array([0, 3, 3, 210, 256, 261], "int32")
    arrays = [normal(seed, 1, starts[-1], 1, 64) for seed in range(4)]
    results = attend(run, *arrays, starts, causal)
    for start, end in itertools.pairwise(starts):
        for result, exact in zip(results, exact_attention(*(x[0, start:end] for x in arrays), causal), strict=True):
            assert_close(result[0, start:end], exact)


def paginate(sequences, page):
    """A cache whose pages are shuffled, with NaN wherever no token lies, and its table."""
    most = max(-(-len(tokens) // page) for tokens in sequences)
    table = np.random.default_rng(0).permutation(len(sequences) * most).astype("int32").reshape(-1, most)
    cache = np.full((table.size, page, *sequences[0].shape[1:]), np.nan, "float16")
    for pages, tokens in zip(table, sequences, strict=True):
        at = np.arange(len(tokens))
        cache[pages[at // page], at % page] = tokens
    return cache, table


def exact_decode(q, keys, values):
    sequences = zip(q[:, None], keys, values, strict=True)
    return [exact_attention(q, k, v, q[..., : v.shape[-1]], False)[0][0] for q, k, v in sequences]


@pytest.mark.parametrize(
    ("heads", "page", "lengths"), [(6, 16, [530, 0, 17]), (2, 64, [1, 130]), (2, 128, [600]), (140, 5, [70, 64])]
)
def test_paged_decode(run, heads, page, lengths):
    q = normal(0, len(lengths), heads, 64)
    keys, values = ([normal(seed + n, n, 2, 64) for n in lengths] for seed in (1, 2))
    (k, table), (v, _) = paginate(keys, page), paginate(values, page)
    result = run.call(kernels.paged_decode, q, k, v, table, np.array(lengths, "int32"), target=run.target)
    assert_close(result, exact_decode(q, keys, values))


@pytest.mark.parametrize(("heads", "lengths"), [(128, [200]), (16, [41, 520])])
def test_mla_decode(run, heads, lengths):
    q = normal(0, len(lengths), heads, 576)
    keys = [normal(n, n, 1, 576) for n in lengths]
    result = run.call(kernels.mla_decode, q, *paginate(keys, 64), np.array(lengths, "int32"), target=run.target)
    assert_close(result, exact_decode(q, keys, [k[..., :512] for k in keys]))


def test_bad_arguments_are_refused():
    q, k = normal(0, 2, 8, 3, 16), normal(1, 2, 8, 2, 16)
    with pytest.raises(tw.ArgumentError, match=r"equally many query heads.*\(2, 8, 3, 16\) and \(2, 8, 2, 16\)"):
        kernels.attention(q, k, k)
    with pytest.raises(tw.ArgumentError, match=r"scale must be positive and finite, but is -1"):
        kernels.attention(k, k, k, scale=-1)
    with pytest.raises(tw.ArgumentError, match="a batch of one"):
        kernels.attention(k, k, k, starts=np.array([0, 8], "int32"))
    with pytest.raises(tw.ArgumentError, match="may have 512 bytes, but 264 elements of float16 have 528"):
        kernels.attention(*[normal(0, 1, 1, 1, 264)] * 3, target="sim")
    with pytest.raises(tw.ArgumentError, match="width 16, but is 512"):
        kernels.mla_decode(k[0], k, np.zeros((8, 1), "int32"), np.zeros(8, "int32"))


def test_peak_follows_scores_that_keep_rising(run):
    q, k, v = np.ones((1, 8, 1, 64), "float16"), normal(1, 1, 400, 1, 64), normal(2, 1, 400, 1, 64)
    q *= np.linspace(-1, 1, 8, dtype="float16")[:, None, None]
    k += np.linspace(0, 8, 400, dtype="float16")[:, None, None]
    result = run.call(kernels.attention, q, k, v, target=run.target)
    assert_close(result[0], exact_attention(q[0], k[0], v[0], q[0], False)[0])


def test_planner_gives_each_strip_of_rows_a_warpgroup_unless_registers_run_out():
    hopper = machine_for(normal(0), "sim -arch=sm_90a")
    options = {"Starts": None, "dtype": "float16", "causal": False, "scale": 1.0, "heads": 1, "kv_heads": 1}
    forward = attention_forward(hopper).compile(dim=64, block_m=256, block_n=96, **options)
    backward = attention_gradients(hopper).compile(dim=128, block_m=64, block_n=128, **options)
    assert "512 consumer threads" in forward.explain()
    assert "256 consumer threads" in backward.explain()


@pytest.mark.parametrize("dim", [64, 128])
def test_two_blocks_that_are_planned_for_a_multiprocessor_fit_it(dim):
    kernel = decode_step(machine_for(normal(0), "sim -arch=sm_90a")).compile(
        dtype="float16",
        scale=1.0,
        heads=4,
        kv_heads=1,
        dim=dim,
        value_dim=dim,
        page=16,
        block_h=64,
        block_n=64,
        joins=False,
        whole=False,
        held=0,
    )
    assert "2 blocks on each multiprocessor" in kernel.explain()
    assert int(re.search(r"(\d+) bytes of shared memory", kernel.get_host_source())[1]) <= 113 * 1024
