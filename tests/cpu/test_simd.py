import itertools

import numba
import numpy as np
import pytest
import torch

from fenchel.cpu.runtime import simd
from fenchel.cpu.runtime.compiler import kernel
from fenchel.cpu.runtime.simd import exponents

DTYPES = [np.float32, np.float64]


@kernel
def elementary(x, out):
    for at in range(0, len(x), simd.lanes(x)):
        left = len(x) - at
        vector = simd.load_part(x, at, left, 1.0)
        simd.store_part(out, (0, at), left, simd.exp(vector))
        simd.store_part(out, (1, at), left, simd.expm1(vector))
        simd.store_part(out, (2, at), left, simd.log(vector))
        simd.store_part(out, (3, at), left, simd.log1p(vector))
        simd.store_part(out, (4, at), left, simd.sqrt(abs(-vector)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementary_functions_match_numpy(dtype):
    limits = np.finfo(dtype)
    magnitudes = np.geomspace(1e-30, 0.99 * np.log(limits.max) - 1, 5001)
    special = [0, -1, np.inf, -np.inf, np.nan, 1e30, -1e30, limits.max, limits.tiny]
    x = np.concatenate([magnitudes, -magnitudes, np.linspace(-3, 3, 1001), special]).astype(dtype)
    out = np.empty((5, len(x)), dtype)
    elementary(x, out)
    with np.errstate(all="ignore"):
        wide = x.astype(np.longdouble)
        expected = np.array([np.exp(wide), np.expm1(wide), np.log(wide), np.log1p(wide), np.sqrt(abs(wide))])
        np.testing.assert_allclose(out, expected.astype(dtype), rtol=3 * limits.eps, atol=limits.tiny)


@kernel
def through_exponents(x, out):
    for at in range(0, len(x), simd.lanes(x)):
        vector = simd.load(x, at)
        whole = exponents.nearest_whole(vector)
        power = exponents.power_of_fraction(vector - whole) * exponents.power_of_two(whole)
        simd.store(out, (0, at), power)
        simd.store(out, (1, at), exponents.mantissa_of(power))
        simd.store(out, (2, at), exponents.exponent_of(power))


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_of_two_and_their_parts_match_numpy(dtype):
    limits = np.finfo(dtype)
    x, out = np.linspace(limits.minexp + 1, limits.maxexp - 1, 4096, dtype=dtype), np.empty((3, 4096), dtype)
    through_exponents(x, out)
    np.testing.assert_allclose(out[0], np.exp2(x.astype(np.longdouble)), rtol=3 * limits.eps)
    halved, exponent = np.frexp(out[0])
    np.testing.assert_array_equal(out[1:], [2 * halved, exponent - 1])


@kernel
def summaries(square, transposed):
    width = simd.lanes(square)
    simd.transpose_block(square, 0, square.shape[1], transposed, (0, 0), transposed.shape[1])
    row, column = simd.load(square, (1, 0)), simd.gather(square, 2, square.shape[1])
    row += 2 * simd.lane_numbers(square) - simd.splat(square, 1) / 4
    chosen = (row > 3) & ~(column >= 0) | (column != column)
    return (
        width,
        (simd.total(row), simd.largest(column), simd.smallest(simd.maximum(column, -0.5))),
        simd.lane(simd.where(chosen, row, simd.minimum(0, column)), 3),
        (simd.bits(chosen), simd.lowest_bit(simd.bits(row > 3))),
        (simd.any_lane(chosen), simd.all_lanes(chosen), simd.all_lanes(row == row)),
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_and_reductions_match_numpy(dtype):
    square = np.random.default_rng(0).normal(size=(17, 19)).astype(dtype)
    transposed = np.zeros((16, 18), dtype)
    width, reductions, third, (bits, first), truths = summaries(square, transposed)
    row, column = square[1, :width] + 2 * np.arange(width) - 0.25, square[:width, 2]
    chosen = (row > 3) & (column < 0)
    np.testing.assert_array_equal(transposed[:width, :width], square[:width, :width].T)
    np.testing.assert_allclose(reductions, [row.sum(), column.max(), max(column.min(), -0.5)], rtol=1e-6)
    assert third == pytest.approx(row[3] if chosen[3] else min(0, column[3]))
    assert (bits, first) == (chosen @ 2 ** np.arange(width), np.argmax(row > 3))
    assert truths == (chosen.any(), chosen.all(), True)


@kernel
def positives(x, out):
    end = counted = 0
    for at in range(0, len(x), simd.lanes(x)):
        vector = simd.load(x, at)
        end += simd.store_chosen(out, end, vector > 0, vector)
        counted += simd.count(vector > 0)
    return end, counted


@pytest.mark.parametrize("dtype", DTYPES)
def test_chosen_lanes_are_packed_in_order(dtype):
    every_byte = np.unpackbits(np.arange(256, dtype=np.uint8)) - 0.5
    x = (every_byte * np.arange(1, 2049)).astype(dtype)
    out = np.empty_like(x)
    assert positives(x, out) == (1024, 1024)
    np.testing.assert_array_equal(out[:1024], x[x > 0])


def test_vector_accesses_honour_bounds_checking():
    @numba.njit(boundscheck=True)
    def read(x, at, count):
        return simd.total(simd.load_part(x, at, count, 0.0))

    assert read(np.ones(3), 1, 2) == 2
    with pytest.raises(IndexError):
        read(np.ones(3), 1, 3)


@kernel
def convert(source, target):
    for at in range(0, len(source), simd.lanes(source)):
        simd.store_part(target, at, len(source) - at, simd.load_part(source, at, len(source) - at, 0))


def test_bfloat16_is_read_and_rounded_as_by_pytorch():
    halves = torch.arange(-(2**15), 2**15 - 3).to(torch.int16)
    wide = torch.empty(len(halves))
    convert(halves.numpy(), wide.numpy())
    assert torch.equal(wide.view(torch.int32), halves.view(torch.bfloat16).float().view(torch.int32))
    for low_bits in (0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF):
        floats = (wide.view(torch.int32) + low_bits).view(torch.float32)
        convert(floats.numpy(), halves.numpy())
        torch.testing.assert_close(halves.view(torch.bfloat16), floats.bfloat16(), rtol=0, atol=0, equal_nan=True)


@kernel
def extremes(a, b, c):
    return min(a, b), max(a, b), min(a, b, c), max(a, 0, c)


def test_extremes_of_integers_are_pythons():
    for numbers in itertools.permutations([-(2**63), -3, 5, 2**63 - 1], 3):
        assert extremes(*numbers) == extremes.py_func(*numbers)
