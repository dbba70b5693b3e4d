"""What Triton makes of tl.dot: tensor cores, ldmatrix and pipelines of asynchronous copies."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def _product(a, b, c, m, n, k, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    total = tl.zeros((ROWS, COLUMNS), c.dtype.element_ty)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0)
        right = tl.load(b + inner[:, None] * n + columns, (inner[:, None] < k) & (columns < n), 0)
        total = tl.dot(left, right, total, out_dtype=c.dtype.element_ty)
    tl.store(c + rows * n + columns, total, (rows < m) & (columns < n))


def product(a, b, dtype, tile=(64, 32, 32), **options):
    (m, k), n = a.shape, b.shape[1]
    c = torch.empty(m, n, dtype=dtype, device=a.device)
    _product[triton.cdiv(m, tile[0]), triton.cdiv(n, tile[1])](a, b, c, m, n, k, *tile, **options)
    return c


@triton.jit
def _attention(q, k, v, out, length, WIDTH: tl.constexpr, TILE: tl.constexpr):
    head = tl.program_id(1) * length * WIDTH + tl.arange(0, WIDTH)[None, :]
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    queries = tl.load(q + head + rows * WIDTH)
    peak, weight = tl.full((TILE, 1), -float("inf"), tl.float32), tl.zeros((TILE, 1), tl.float32)
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE, 32):
        keys = start + tl.arange(0, 32)
        scores = tl.dot(queries, tl.trans(tl.load(k + head + keys[:, None] * WIDTH))) * WIDTH**-0.5
        scores = tl.where(keys[None, :] <= rows, scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        shares, fading = tl.exp(scores - higher), tl.exp(peak - higher)
        total = tl.dot(shares.to(queries.dtype), tl.load(v + head + keys[:, None] * WIDTH), total * fading)
        peak, weight = higher, weight * fading + tl.sum(shares, 1, keep_dims=True)
    tl.store(out + head + rows * WIDTH, total / weight)


def attention(q, k, v):
    out, (heads, length, width) = torch.empty_like(q), q.shape
    _attention[length // 64, heads](q, k, v, out, length, width, 64)
    return out


@pytest.mark.parametrize(
    ("given", "result"),
    [("float16", "float32"), ("bfloat16", "float32"), ("float32", "float32"), ("int8", "int32")],
)
def test_products_with_partial_tiles(gpu, given, result):
    given, result, generator = getattr(torch, given), getattr(torch, result), torch.manual_seed(0)
    a, b = (torch.randint(-8, 9, shape, generator=generator) for shape in ((100, 176), (176, 48)))
    assert torch.equal(gpu.call(product, a.to(given), b.to(given), result).value, (a @ b).to(result))


def test_causal_attention(gpu):
    q, k, v = torch.randn(3, 2, 192, 32, generator=torch.manual_seed(0)).half()
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(gpu.call(attention, q, k, v).value.float(), expected, atol=3e-3, rtol=2e-3)
