"""Attention and its gradients, on a tensor of the pool."""

import math
from collections.abc import Callable

from pkb._builder import Scores, Shape, Value
from pkb._fuzz import collectives
from pkb._fuzz.collectives import Drafts, Later
from pkb._fuzz.draft import Draft
from pkb._fuzz.terms import Error, Term
from pkb._scalars import FLOATS

_MOST_TOKENS = 300
# With fewer, a few roundings of weights decide the largest error of a whole result.
_MANY_TOKENS = 64


def _as_heads(f: Draft, x: Term) -> Term:
    """Gives x four axes, of which the last is a head's size. Its tokens may be the outer axis."""
    *outer, tokens, size = (1,) * (4 - len(x.shape)) + x.shape
    shape = (math.prod(outer[:-1]), outer[-1], tokens, size)
    x = x if shape == x.shape else x.moved(f.g.reshape(x.value, shape))
    if f.chance.odds(0.3):
        x = x.moved(f.g.transpose(x.value, [0, 2, 1, 3]))
    batches, heads, tokens, _ = x.shape
    tokens = min(tokens, _MOST_TOKENS)
    fitted = min(batches, 2), min(heads, 4), tokens, min(max(size - size % 8, 8), 256)
    x = f.generic(f.cast(f.resize(x, fitted), f.chance.dtype(("bf16", "f16"))))
    return f.within(x, 4)


def _mask(f: Draft, scores: Shape, dtype: str) -> Value | None:
    shape = tuple(size if f.chance.odds(0.6) else 1 for size in scores[:-1]) + scores[-1:]
    kind = f.chance.randrange(5)
    if kind == 0:
        return f.like(shape, "i1").value
    if kind == 1:
        return f.within(f.like(shape, f.chance.choice([dtype, "f32"])), 4).value
    return None


def attention(f: Draft) -> None:
    """The latest tensor of the pool is the query, or else the key."""
    x, chance, g = _as_heads(f, f.pick(FLOATS, axes=2)), f.chance, f.g
    batches, heads, _, size = x.shape
    tokens = chance.size_beside(size // 8, _MOST_TOKENS)
    if chance.odds(0.5):
        shared = chance.choice([count for count in (1, 2, heads) if heads % count == 0])
        query, key = x, f.argument((batches, shared, tokens, size), x.dtype)
    else:
        query, key = f.argument((batches, heads * chance.randint(1, 2), tokens, size), x.dtype), x
    operands = query.value, key.value, f.argument(key.shape, x.dtype).value
    scores = (*query.shape[:-1], key.shape[2])
    causal = chance.choice([None, None, None, 0, scores[3] // 2, max(scores[3] - scores[2], 0)])
    lengths = None
    if chance.odds(0.25):
        lengths = f.apply("arith.remsi", f.like((batches,), "i32").value, 2 * scores[3])
    settings = Scores(size**-0.5, causal, _mask(f, scores, x.dtype), lengths)

    output, log_sum_exp = results = g.attention(operands, settings)
    terms = [Term(output, 4)]
    if chance.odds(0.3):
        terms.append(Term(g.cast(f.apply("arith.maximumf", log_sum_exp, -8), x.dtype), 16))
    if chance.odds(0.4):
        grad = f.argument(query.shape, x.dtype).value
        terms += [Term(dx, 16) for dx in g.attention_backward(grad, operands, results, settings)]
    # Our errors are our own, even in 16 bits. The rounding of a sum with noise hides them.
    for term in chance.shuffled(terms):
        f.offer(f.generic(f.within(term, 4)))
    if min(scores[2:]) >= _MANY_TOKENS and not lengths:
        f.output(Term(output, 4, Error.SHARED))


STEPS: dict[Callable[[Draft], None], float] = {attention: 3}
COLLECTIVE_STEPS: dict[Callable[[Drafts], Later | None], float] = {
    collectives.between(attention): 2
}
