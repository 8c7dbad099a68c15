"""Derives the polynomials in coefficients.rs. Needs numpy and mpmath.

python coefficients.py > coefficients.rs && cargo fmt
"""

from collections.abc import Callable, Iterable
from typing import Any

import mpmath as mp
import numpy as np
from numpy.typing import NDArray

mp.mp.dps = 40

Function = Callable[[Any], Any]
Singles = NDArray[np.float32]


def minimax(f: Function, low: float, high: float, above: int, below: int) -> list[Singles]:
    """P/Q of these degrees, P(0) = Q(0) = 1, with the least relative error (Lawson's method)."""
    z = low + (high - low) * (1 - np.cos(np.pi * (np.arange(400) + 0.5) / 400)) / 2
    y = np.array([float(f(mp.mpf(point))) for point in z])
    powers = (z[:, None] / high) ** np.arange(1, max(above, below) + 1)
    system = np.hstack([powers[:, :above], -y[:, None] * powers[:, :below]])
    weight, q = np.ones_like(z), np.ones_like(z)
    for _ in range(300):
        scale = np.sqrt(weight) / (y * q)
        c = np.linalg.lstsq(system * scale[:, None], (y - 1) * scale, rcond=None)[0]
        q = 1 + powers[:, :below] @ c[above:]
        weight *= np.abs((1 + powers[:, :above] @ c[:above]) / (q * y) - 1) + 1e-18
        weight /= weight.sum()
    tails = [part / high ** np.arange(1, len(part) + 1) for part in (c[:above], c[above:])]
    return [np.array([1, *tail], np.float32) for tail in tails]


def single(f: Function, low: float, high: float, degree: int) -> Singles:
    return minimax(f, low, high, degree, 0)[0]


def chebyshev(f: Function, low: float, high: float, degree: int) -> list[float]:
    return [float(c) for c in reversed(mp.chebyfit(f, [low, high], degree + 1))]


def double(f: Function, low: float, high: float, degree: int) -> list[float]:
    """A polynomial that starts with exactly 1."""
    return [1.0, *chebyshev(lambda z: (f(z) - 1) / z, low, high, degree - 1)]


def odd(f: Function) -> Function:
    """The g for which f(x) = x g(x^2)."""
    return lambda z: f(mp.sqrt(z)) / mp.sqrt(z)


def scaled_erfc(x: Any) -> Any:
    return mp.erfc(x) * mp.exp(x * x)


def horner(coefficients: Singles, z: Singles) -> Singles:
    """Evaluates as fused multiply-adds in single precision do."""
    total = np.zeros_like(z)
    for c in reversed(coefficients):
        total = (total.astype(np.float64) * z + c).astype(np.float32)
    return total


def sigmoid(name: str, f: Function, high: float, above: int, below: int) -> None:
    """x P(x^2) / Q(x^2), and the first x at which it reaches exactly 1."""
    slope = mp.diff(f, 0)
    p, q = minimax(lambda z: odd(f)(z) / slope, 0, high**2, above, below)
    p = (p.astype(np.float64) * float(slope)).astype(np.float32)
    start, end = np.array([0.7 * high, 1.1 * high], np.float32).view(np.int32)
    x = np.arange(start, end, dtype=np.int32).view(np.float32)
    y = x * horner(p, x * x) / horner(q, x * x)
    first = np.argmax(y >= 1)
    assert y[first] == 1
    print(f"pub const {name}: Sigmoid = Sigmoid {{ limit: {x[first]!s},")
    print(f"above: {text(p)}, below: {text(q)} }};")


def text(coefficients: Iterable[object]) -> str:
    return "&[" + ", ".join(str(c) for c in coefficients) + "]"


def table(name: str, meaning: str, coefficients: Iterable[object]) -> None:
    print(f"\n/// {meaning}\npub const {name}: &[f64] = {text(coefficients)};")


def both(
    name: str, meaning: str, f: Function, low: float, high: float, degrees: tuple[int, int]
) -> None:
    pair = single(f, low, high, degrees[0]), double(f, low, high, degrees[1])
    print(f"\n/// {meaning}\npub const {name}: Series = ", end="")
    print(f"Series {{ single: {text(pair[0])}, double: {text(pair[1])} }};")


print(
    "//! Polynomials for the elementary functions, constant term first. Written by coefficients.py."
)
print("#![allow(clippy::approx_constant)]\n\nuse super::math::{Series, Sigmoid};")
both("EXP", "`exp(r)` for `|r| <= ln(2) / 2`.", mp.exp, -0.3467, 0.3466, (6, 11))
table(
    "QUICK_EXP",
    "The same, to two units in an `f32`'s last place.",
    single(mp.exp, -0.3467, 0.3466, 5),
)
both(
    "ATANH", "`atanh(s) / s` in `s^2`, for `|s| <= 3 - sqrt(8)`.", odd(mp.atanh), 0, 0.02944, (4, 8)
)
both("SIN", "`sin(r) / r` in `r^2`, a little beyond `|r| <= pi / 4`.", odd(mp.sin), 0, 0.72, (3, 7))
both("COS", "`cos(r)` in `r^2`, as far.", lambda z: mp.cos(mp.sqrt(z)), 0, 0.72, (4, 7))
both("ATAN", "`atan(t) / t` in `t^2`, for `|t| <= 1`.", odd(mp.atan), 0, 1, (8, 20))
table("SMALL_TANH", "`tanh(x) / x` in `x^2`, for `|x| <= 1/2`.", double(odd(mp.tanh), 0, 0.25, 10))
table("SMALL_ERF", "`erf(x) / x` in `x^2`, for `|x| <= 1`.", chebyshev(odd(mp.erf), 0, 1, 11))
tail = chebyshev(lambda t: scaled_erfc(2.5 * (1 + t) / (1 - t)), -3 / 7, 7 / 17, 14)
table("LARGE_ERFC", "`erfc(x) exp(x^2)` in `(x - 2.5) / (x + 2.5)`, for `1 <= x <= 6`.", tail)
print()
sigmoid("TANH", mp.tanh, 8, 4, 4)
print()
sigmoid("ERF", mp.erf, 3.75, 5, 5)
