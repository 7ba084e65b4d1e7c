"""Each program holds many ops, so that one compile checks them all against eager PyTorch."""

import math

import pytest
import torch
import torch.nn.functional as F

import pkb
from pkb._verdict import find_violations

from . import harness

ROWS, COLUMNS = 18, 20
bf16, f16, f32 = torch.bfloat16, torch.float16, torch.float32


def arithmetic(x, y, i):
    positive, row = x.abs() + 0.5, y[0]
    return {
        "scalars": [x + 0.1, 0.1 - x, x * 1e-3, x / 0.7, 2 / positive, x * y[0, 0].float()],
        "alpha": [x.add(row, alpha=0.3), x.sub(y, alpha=3), torch.rsub(x, y, alpha=2)],
        "fused": [x.addcmul(y, y, value=0.1), x.addcdiv(y, positive), x.lerp(y, 0.9)],
        "promoted": [x + i, x * y.double(), i / 3, i * 0.5, (x > 0) * y, i.int() + i[0, 0]],
        "division": [x % 0.75, x.fmod(positive), x // positive, x.div(y, rounding_mode="trunc")],
        "powers": [x**2, x**3, positive**-0.5, positive**1.7, 2**x, positive**y, -x],
        "rounding": [x.floor(), x.ceil(), (4 * x).round(), x.trunc(), x.frac(), x.sign()],
        "choices": [x.clamp(-0.3, 0.6), x.clamp(min=row), x.maximum(y), x.copysign(y)],
        "masks": [torch.where(x > y, x, 0.25), x.masked_fill(i[0] % 2 == 0, -3), x >= 0.3],
    }


def functions(x, y, i):
    positive, unit = x.abs() + 0.5, x.clamp(-0.9, 0.9)
    anywhere = "exp exp2 expm1 sin cos tanh erf erfc sigmoid sinh cosh asinh atan"
    return {
        **{name: getattr(x, name)() for name in anywhere.split()},
        **{name: getattr(positive, name)() for name in ("log", "log2", "log1p", "sqrt", "rsqrt")},
        **{name: getattr(unit, name)() for name in ("asin", "acos", "atanh", "tan")},
        "pairs": [
            x.atan2(y),
            x.hypot(y),
            x.logaddexp(y),
            x.xlogy(positive),
            (positive + 1).acosh(),
        ],
    }


def with_gradients(function, dy, *inputs):
    leaves = [x.detach().requires_grad_() for x in inputs]
    result = function(*leaves)
    dy = dy.flatten()[: result.numel()].view(result.shape)
    return [result.detach(), *torch.autograd.grad(result, leaves, dy)]


def activations(x, y, i):
    names = "relu silu gelu sigmoid tanh elu selu leaky_relu softplus mish hardswish relu6 glu"
    return {
        **{name: with_gradients(getattr(F, name), y, x) for name in names.split()},
        "logsigmoid": with_gradients(F.logsigmoid, y, x),
        "tanh gelu": with_gradients(lambda x: F.gelu(x, approximate="tanh"), y, x),
    }


def integers(x, y, i):
    a, b = i * 37 - 300, i.roll(1, 1) - 9
    b = b + (b == 0)
    byte, mask = a.to(torch.uint8), x > 0
    return {
        "division": [a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // -7, a**3],
        "bits": [a & b, a | 5, ~a ^ b, a << i, a >> i, a.int() << 40, a.int() >> 40],
        "bytes": [byte + 200, byte // 3, byte >> 1, byte > 130, byte.float(), byte.amax(1)],
        "sorted bytes": [byte.sort(stable=True), byte.sum(0), byte.abs()],
        "bools": [mask + (y > 0), mask * (y > 0), mask < (y > 0), mask.cumsum(1), mask.sum()],
        "logic": [torch.logical_or(mask, b), torch.logical_not(i), mask.any(0), mask.all(1)],
        "casts": [(x * 9).to(torch.int8), a.to(torch.int8), a.to(x.dtype), i.bool()],
        "fp8": [x.to(torch.float8_e4m3fn).float(), x.to(torch.float8_e5m2).view(torch.uint8)],
        "words": [x.view(torch.uint8) + 0, byte.view(torch.int32) + 0, a.view(torch.int16) + 0],
        "factories": [torch.arange(3, 40, 4, device=x.device), torch.eye(3, 5, device=x.device)],
    }


def layouts(x, y, i):
    cube, written = x.view(3, 6, COLUMNS), x.clone()
    written[1::3, 2:9] = y[:6, :7]
    written[:, -1] = 2
    written.diagonal(1).mul_(2)
    written.t()[4].copy_(y[:, 0])
    written.as_strided((3, 4), (2 * COLUMNS, 2), 1).zero_()
    return {
        "views": [cube.permute(2, 0, 1), cube[1, 1:-1:2, None], x[:, :1].expand(2, -1, 5)],
        "pieces": [x.split([5, 0, 13]), x.chunk(3, 1), cube.unbind(0)],
        "joined": [torch.cat([x, y[:0], y.float()]), torch.stack([x, y], -1), x.repeat(2, 1, 2)],
        "padded": [F.pad(x, (1, -2, 0, 3), value=1.5), F.pad(cube, (2, 1), mode="reflect")],
        "reordered": [x.flip(0, 1), x.roll((2, -3), (0, 1)), x.repeat_interleave(2, 0)],
        "triangles": [x.triu(2), cube.tril(-1), cube.diagonal(-1, 1, 2), x[0].diag()],
        "strided": [
            x.unfold(1, 4, 3),
            x.as_strided((4, 3), (1, 40), 2),
            x.as_strided((5, 5), (2, 3)),
        ],
        "written": written,
    }


def reductions(x, y, i):
    many = (x[:, :, None] + y[:, None, :]).flatten(0, 1)
    return {
        "sums": [many.sum(1), many.sum(-1, dtype=f32), many.mean(1, keepdim=True), many.prod(1)],
        "empty": [many[:, :0].sum(1), many[:, :0].prod(1), x[:, :0] @ y[:0]],
        "spread": [many.var(1), torch.std_mean(many, 1, correction=0), many.logsumexp(1)],
        "norms": [many.norm(dim=1), many.norm(1, 1), many.norm(math.inf, 1), F.normalize(x)],
        "extremes": [many.amax(1), many.aminmax(dim=1), i.max(0), i.argmin(1), i.argmax()],
        "scans": [x.cumsum(0), (1 + x / 8).cumprod(1), i.cummax(1), x.logcumsumexp(1)],
        "sorts": [x.sort(dim=0, descending=True, stable=True), many.topk(3)[0]],
        "least": [many.topk(2, largest=False)[0], many.median(1)[0]],
        "searches": [torch.searchsorted(i[0].sort()[0], i), torch.isin(i, i[0, :4])],
    }


def norms(x, y, i):
    many = (x[:, :, None] + y[:, None, :]).view(ROWS, 400)
    dy, weight, bias = many.flip(0), many[0], many[1]
    return {
        "softmax": with_gradients(lambda x: x.softmax(0), y, x),
        "log_softmax": with_gradients(lambda x: x.log_softmax(-1), y, x),
        "layer": with_gradients(lambda x, *w: F.layer_norm(x, [400], *w), dy, many, weight, bias),
        "rms": with_gradients(lambda x, w: F.rms_norm(x, [400], w, 1e-6), dy, many, weight),
        "group": with_gradients(lambda x: F.group_norm(x.view(3, 6, -1), 2), y, x),
    }


def losses(x, y, i):
    target = i[:, 0].masked_fill(i[:, 1] < 4, -100)
    weighted = {"weight": y[0].abs(), "reduction": "sum"}
    return {
        "mse": with_gradients(lambda x: F.mse_loss(x, y), y, x),
        "huber": with_gradients(lambda x: F.huber_loss(x, y, reduction="none"), y, x),
        "cross entropy": with_gradients(lambda x: F.cross_entropy(x, target), y, x),
        "weighted": with_gradients(lambda x: F.nll_loss(x, target, **weighted), y, x),
        "binary": F.binary_cross_entropy(x.sigmoid(), (y > 0).to(x.dtype), reduction="none"),
    }


def products(x, y, i):
    cube, square = x.view(3, 6, COLUMNS), x @ y.t()
    return {
        "plain": [square, cube.mT @ cube, (x[:, :, None] * y[:, None]).flatten(0, 1) @ y[0]],
        "linear": F.linear(x, y, x[:, 0]),
        "scaled": torch.addmm(square, x, y.t(), beta=0.5, alpha=-2),
        "batched": torch.baddbmm(y[0], cube.mT, cube),
    }


def attention(x, y, i):
    many = (x[:, :, None] * y[:, None, :]).flatten()
    q, k, v = many[: 3 * 1152].view(3, 2, 9, 4, 16).transpose(2, 3)

    def grouped(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    def masked(q, k, v):
        mask = (i[:9, :9] > 5).logical_or(torch.eye(9, device=x.device))
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)

    return [
        with_gradients(grouped, many.flip(0), q, k[:, :2], v[:, :2]),
        with_gradients(masked, many.flip(0), q, k, v),
    ]


def indexing(x, y, i):
    cube, rows, order = x.view(3, 6, COLUMNS), i[:, 0], i.argsort(dim=1, stable=True)
    masked = x.clone()
    masked[y > 0] = 3
    masked[rows > 9] = y[0]
    each, planes = (torch.arange(size, device=x.device) for size in (ROWS, 3))
    masked[each, rows] -= 1
    return {
        "reads": [x[i[:2] - ROWS], x.gather(1, i[:4]), x.index_select(1, rows), x.take(i)],
        "several": [x[rows, -1 - rows], cube[i % 3, :, i], cube[:, rows[:, None] % 6, rows]],
        "each row": [x[each, -rows], x[each[:, None], i], cube[planes[:, None], :, i[:3]]],
        "some rows": [x[each[:5], rows[:5]], x[each, i[:, :3].t()], x[each, rows[:1]]],
        "embedding": with_gradients(lambda x: F.embedding(rows, x, padding_idx=2), y, x),
        "scatters": [x.scatter(1, order[:5, :7], y), x.scatter(1, i, 1.5), x.scatter_add(0, i, y)],
        "reduced": [x.scatter_reduce(0, i, y, by, include_self=False) for by in ("amax", "mean")],
        "slices": [x.index_add(0, rows, y, alpha=2), x.index_fill(1, -rows, 7)],
        "puts": [x.index_put((i, i.flip(1)), y, True), masked, x.masked_scatter(y > 0, y)],
        "one_hot": F.one_hot(rows, ROWS),
    }


def optimisers(x, y, i):
    weights, means, squares = ([x.clone(), y.t().clone()] for _ in range(3))
    torch._foreach_lerp_(means, [y, x.t()], 0.1)
    torch._foreach_mul_(squares, squares)
    roots = torch._foreach_add(torch._foreach_sqrt(squares), 0.01)
    torch._foreach_addcdiv_(weights, means, roots, [-0.1, -0.2])
    torch._foreach_clamp_max_(weights, 1.0)
    fused, step = [[t] for t in (x.clone(), y.clone(), y / 2, x * x)], x.new_full((), 3, dtype=f32)
    options = {"lr": 0.01, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.1, "eps": 1e-3}
    torch._fused_adamw_(*fused, [], [step], **options, amsgrad=False, maximize=False)
    return [weights, means, fused]


def make_inputs(dtype, seed):
    generator = torch.Generator().manual_seed(seed)
    x, y = (torch.randn(ROWS, COLUMNS, generator=generator).to(dtype) for _ in range(2))
    i = torch.randint(ROWS, x.shape, generator=generator)
    return [tensor.to(harness.device()) for tensor in (x, y, i)]


def violations_of(program, dtype):
    compiled = pkb.compile(program, strict=True)
    return find_violations(program, compiled, lambda seed: make_inputs(dtype, seed))


@pytest.mark.parametrize(
    ("program", "dtype"),
    [
        *((program, f32) for program in (arithmetic, functions, activations, norms, reductions)),
        *((program, bf16) for program in (arithmetic, activations, integers, layouts, reductions)),
        *((program, bf16) for program in (norms, losses, products, optimisers)),
        (indexing, f16),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_ops_meet_the_accuracy_rule(ranks, program, dtype):
    assert ranks(1).run(violations_of, program, dtype) == [[]]


def test_attention_meets_the_accuracy_rule():
    """Only on a CPU has PyTorch a fused attention in f64, which gives the truth."""
    assert violations_of(attention, bf16) == []
