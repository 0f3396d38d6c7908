"""Short expressions over formulas, as `x.share0 & y.share1`, and what an XOR of them comes to."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import xor
from typing import NamedTuple, TypeAlias

from leaksim.analyse.explain.formulas import Formula, is_mask, is_secret
from leaksim.target.lift.ir import WORD_MASK, Op

ZERO = Formula((frozenset(),) * 32)
ONES = Formula(ZERO.bits, WORD_MASK)


class Operation(NamedTuple):
    op: Op
    a: Expression
    b: Expression


Expression: TypeAlias = Formula | Operation


def leaves(expression: Expression) -> Iterator[Formula]:
    if isinstance(expression, Formula):
        yield expression
    else:
        yield from leaves(expression.a)
        yield from leaves(expression.b)


def complement(expression: Expression) -> Expression:
    if isinstance(expression, Formula):
        return expression ^ ONES
    return expression.a if is_complement(expression) else Operation(Op.XOR, expression, ONES)


def operation(op: Op, a: Expression, b: Expression) -> Expression:
    if op is Op.AND_NOT:
        return complement(b) if a == ONES else Operation(Op.AND, a, complement(b))
    if op is Op.XOR and ONES in (a, b):
        return complement(b if a == ONES else a)
    if op is Op.XOR and isinstance(a, Formula) and isinstance(b, Formula):
        return a ^ b
    return Operation(op, a, b)


def is_complement(operation: Operation) -> bool:
    return operation.op is Op.XOR and operation.b == ONES


def linear_sum(expressions: Iterable[Expression]) -> Formula | None:
    """Their XOR, if all that is not linear cancels in it."""
    linear, others = _summed(expressions)
    return None if others else linear


def _summed(expressions: Iterable[Expression]) -> tuple[Formula, list[Operation]]:
    terms = [term for expression in expressions for term in _terms(expression)]
    operations = Counter(term for term in terms if isinstance(term, Operation))
    linear = reduce(xor, (term for term in terms if isinstance(term, Formula) and term != ZERO), ZERO)
    return linear, [term for term, count in operations.items() if count % 2]


def exposed_by(expressions: Iterable[Expression]) -> Expression | None:
    """The bits of their XOR that have no mask, or else one product with an unmasked secret for a factor."""
    linear, others = _summed(expressions)
    if others:
        return _exposed_product(linear, others)
    bare = Formula(tuple(frozenset() if any(map(is_mask, bits)) else bits for bits in linear.unshared().bits))
    return bare if any(map(is_secret, bare.named)) else None


def _exposed_product(linear: Formula, terms: Iterable[Operation]) -> Operation | None:
    products = []
    for term in terms:
        if not isinstance(term.a, Formula) or not isinstance(term.b, Formula):
            return None
        if term.op is Op.AND:
            products.append((term.a, term.b))
        elif term.op is Op.OR:
            products.append((term.a ^ ONES, term.b ^ ONES))
        else:
            return None
    if linear.named:
        # It may be a factor of one of the products.
        products.append((Formula(linear.bits), ONES))
    products = _factored(products)
    if len(products) != 1:
        return None
    a, b = (factor.unshared() for factor in products[0])
    return Operation(Op.AND, a, b) if a.named and b.named and (_is_bare(a) or _is_bare(b)) else None


def _terms(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Operation) and expression.op is Op.XOR:
        yield from _terms(expression.a)
        yield from _terms(expression.b)
    else:
        yield expression


def _factored(products: list[tuple[Formula, Formula]]) -> list[tuple[Formula, Formula]]:
    """(a & b) ^ (a & c) is a & (b ^ c)."""
    for (i, one), (j, other) in itertools.combinations(enumerate(products), 2):
        for m, n in itertools.product((0, 1), repeat=2):
            if one[m] == other[n]:
                rest = one[1 - m] ^ other[1 - n]
                joined = [] if rest == ZERO else [(rest, one[m]) if m else (one[m], rest)]
                return _factored([*joined, *(p for k, p in enumerate(products) if k not in (i, j))])
    return products


def _is_bare(formula: Formula) -> bool:
    return any(map(is_secret, formula.named)) and not any(map(is_mask, formula.named))
