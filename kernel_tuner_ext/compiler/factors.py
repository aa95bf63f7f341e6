"""Ways of writing a number as a product."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache


@lru_cache(maxsize=4096)
def prime_factors(number: int) -> tuple[int, ...]:
    """In rising order, with repeats."""
    factors, candidate = [], 2
    while candidate * candidate <= number:
        while number % candidate == 0:
            factors.append(candidate)
            number //= candidate
        candidate += 1
    return (*factors, number) if number > 1 else tuple(factors)


@lru_cache(maxsize=4096)
def divisors(number: int) -> tuple[int, ...]:
    """In rising order."""
    found = {1}
    for prime in prime_factors(number):
        found |= {divisor * prime for divisor in found}
    return tuple(sorted(found))


@lru_cache(maxsize=4096)
def factorisations(number: int, parts: int) -> list[tuple[int, ...]]:
    """Every ordered tuple of `parts` factors with this product."""
    if parts == 1:
        return [(number,)]
    return [(first, *rest) for first in divisors(number) for rest in factorisations(number // first, parts - 1)]


def moved_primes(factors: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The same product, with one prime moved from one factor to another."""
    for source, target in itertools.permutations(range(len(factors)), 2):
        for prime in dict.fromkeys(prime_factors(factors[source])):
            yield tuple(n // prime if i == source else n * prime if i == target else n for i, n in enumerate(factors))


def dividing(factors: Sequence[int], number: int, order: Iterable[int]) -> tuple[int, ...]:
    """The factors, each lowered in this order of positions until their product divides the number."""
    lowered = list(factors)
    for position in order:
        lowered[position] = max(divisor for divisor in divisors(number) if divisor <= factors[position])
        number //= lowered[position]
    return tuple(lowered)


def adjacent(values: Sequence[int], own: int) -> list[int]:
    """Of the rising values, the next lower and the next higher one."""
    return [*[value for value in values if value < own][-1:], *[value for value in values if value > own][:1]]


def up_to(values: Sequence[int], needed: int) -> list[int]:
    """The rising values, up to the first that reaches `needed`."""
    return list(values[: 1 + sum(value < needed for value in values)])
