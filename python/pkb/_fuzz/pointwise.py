"""Steps of pointwise ops and casts."""

import math

from pkb._fuzz.draft import DTYPES, NUMBERS, Draft
from pkb._fuzz.terms import Term, approximated, chosen_from, rounded
from pkb._scalars import BITS, FLOATS, FP8S, INTEGERS

_ROUNDINGS = ("floor", "ceil", "round", "roundeven", "trunc")
_INTEGER_OPS = (
    *("addi", "subi", "muli", "divsi", "remsi", "minsi", "maxsi"),
    *("shli", "shrsi", "shrui", "andi", "ori", "xori"),
)
_FLOAT_PREDICATES = [
    order + test for order in "ou" for test in ("eq", "ne", "lt", "le", "gt", "ge")
]
_INTEGER_PREDICATES = ["eq", "ne", *(s + test for s in "su" for test in ("lt", "le", "gt", "ge"))]
# For each function, the most that it is given and the most that it then gives.
_FUNCTIONS = {
    **dict.fromkeys(("exp", "exp2", "expm1"), (2, 8)),
    **dict.fromkeys(("tanh", "erf", "sin", "cos"), (8, 1)),
    "tan": (1, 2),
}
_FUNCTIONS_OF_POSITIVES = ("log", "log2", "log10", "log1p", "sqrt", "rsqrt")


def _beside(f: Draft, x: Term, exact: bool = False) -> Term:
    return f.like(x.shape, x.dtype, exact, besides=x.value if f.chance.odds(0.9) else None)


def arithmetic(f: Draft) -> None:
    x = f.pick(FLOATS, axes=0)
    x, y = f.chance.shuffled([x, _beside(f, x)])
    op = f.chance.weighted({"addf": 4, "subf": 2, "mulf": 4, "divf": 1, "fma": 1})
    generic = (x.generic or y.generic) and x.value is not y.value
    if op == "fma":
        z = _beside(f, x)
        value = f.g.map("math.fma", x.value, y.value, z.value)
        f.offer(rounded(value, x.bound * y.bound + z.bound, x, y, z, generic=z.generic))
    elif op == "divf":
        value = f.g.map("arith.divf", x.value, f.positive(y).value)
        f.offer(rounded(value, 2 * x.bound, x, y, centered=x.centered, generic=x.generic))
    elif op == "mulf":
        # Random factors are seldom large together.
        bound = max(x.bound, y.bound) * max(min(x.bound, y.bound) / 2, 1)
        value = f.g.map("arith.mulf", x.value, y.value)
        f.offer(rounded(value, bound, x, y, generic=x.generic and y.generic))
    else:
        if x.is_product and y.is_product:  # `sum_of_gemms` has these, and says why.
            op = "subf"
        value = f.g.map(f"arith.{op}", x.value, y.value)
        centered = x.centered and y.centered
        f.offer(rounded(value, x.bound + y.bound, x, y, centered=centered, generic=generic))


def sign_or_extreme(f: Draft) -> None:
    x = f.pick(FLOATS, axes=0)
    op = f.chance.choice(["negf", "absf", "copysign", "maximumf", "minimumf", "maxnumf", "minnumf"])
    if op == "negf":
        f.offer(x.moved(f.g.map("arith.negf", x.value)))
    elif op == "absf":
        f.offer(x.moved(f.g.map("math.absf", x.value), centered=False))
    elif op == "copysign":
        value = f.g.map("math.copysign", x.value, _beside(f, x, exact=True).value)
        f.offer(x.moved(value, centered=False))
    else:
        y = _beside(f, x)
        value = f.g.map(f"arith.{op}", x.value, y.value)
        term = chosen_from(value, x, y).moved(value, centered=False)
        # These may give either zero, which must not reach an op that tells the two apart.
        f.offer(rounded(value, term.bound, term) if "num" in op else term)


def function(f: Draft) -> None:
    x = f.pick(FLOATS, axes=0)
    name = f.chance.choice([*_FUNCTIONS, *_FUNCTIONS_OF_POSITIVES, "powf"])
    if name == "powf":
        operands, bound = [f.positive(f.within(x, 4)), f.within(_beside(f, x), 2)], 16.0
    elif name in _FUNCTIONS:
        most, bound = _FUNCTIONS[name]
        operands = [f.within(x, most)]
    else:
        operands, bound = [f.positive(x)], 1.5 + math.sqrt(x.bound)
    value = f.g.map(f"math.{name}", *(operand.value for operand in operands))
    f.offer(approximated(value, bound, *operands, independent=True, generic=operands[0].generic))


def jump(f: Draft) -> None:
    """Ops that turn the least error into a large one, and so get exact operands."""
    x, g = f.pick(FLOATS, axes=0, exact=True), f.g
    kind = f.chance.weighted({"round": 5, "remainder": 1, "classify": 3, "bits": 1})
    if kind == "round":
        f.offer(Term(g.map(f"math.{f.chance.choice(_ROUNDINGS)}", x.value), x.bound + 1))
    elif kind == "remainder":
        divisor = f.positive(_beside(f, x, exact=True))
        f.offer(Term(g.map("arith.remf", x.value, divisor.value), x.bound))
    elif kind == "classify":
        whole = [g.map("math.trunc", t.value) for t in (x, _beside(f, x, exact=True))]
        op = f.chance.choice(["isnan", "isinf", "isfinite"])
        f.offer(Term(g.classify(f"math.{op}", g.map("arith.divf", *whole))))
    else:
        bits = g.convert("arith.bitcast", x.value, f"i{BITS[x.dtype]}")
        f.offer(Term(bits))
        f.offer(x.repeated(g.convert("arith.bitcast", f.apply("arith.andi", bits, -4), x.dtype)))


def integer(f: Draft) -> None:
    x = f.pick((*INTEGERS, "i1"), axes=0)
    op = f.chance.choice(("andi", "ori", "xori") if x.dtype == "i1" else (*_INTEGER_OPS, "absi"))
    if op == "absi":
        f.offer(Term(f.g.map("math.absi", x.value)))
    else:
        f.offer(Term(f.g.map(f"arith.{op}", x.value, _beside(f, x).value)))


def _compare(f: Draft, x: Term) -> Term:
    predicates = _FLOAT_PREDICATES if x.dtype in FLOATS else _INTEGER_PREDICATES
    y = _beside(f, x, exact=True)
    return Term(f.g.compare(f.chance.choice(predicates), x.value, y.value))


def compare(f: Draft) -> None:
    f.offer(_compare(f, f.pick(NUMBERS, axes=0, exact=True)))


def select(f: Draft) -> None:
    x, g = f.pick(DTYPES, axes=0), f.g
    if f.chance.odds(0.2):
        rank = g.rank()
        condition = g.compare("sle", rank, g.constant(f.chance.randrange(g.world), rank))
    elif f.chance.odds(0.4):
        condition = f.like(x.shape, "i1").value
    else:
        condition = _compare(f, f.like(x.shape, f.chance.dtype(NUMBERS), exact=True)).value
    y = _beside(f, x)
    f.offer(chosen_from(g.select(condition, x.value, y.value), x, y))


def cast(f: Draft) -> None:
    x = f.pick(DTYPES, axes=0)
    allowed = FLOATS if x.error or f.chance.odds(0.3) else (*DTYPES, *FP8S)
    dtype = f.chance.choice([dtype for dtype in allowed if dtype != x.dtype])
    if x.dtype in INTEGERS and dtype in FLOATS and dtype != "f16" and f.chance.odds(0.5):
        value = f.g.convert(f"arith.{f.chance.choice('su')}itofp", x.value, dtype)
        f.offer(rounded(value, 2.0 ** BITS[x.dtype], x))
    elif (
        x.dtype in INTEGERS and dtype in INTEGERS[INTEGERS.index(x.dtype) :] and f.chance.odds(0.3)
    ):
        f.offer(Term(f.g.convert("arith.extui", x.value, dtype)))
    else:
        f.offer(f.cast(x, dtype))


STEPS = {
    arithmetic: 14,
    sign_or_extreme: 4,
    function: 6,
    jump: 4,
    integer: 6,
    compare: 1,
    select: 3,
    cast: 7,
}
