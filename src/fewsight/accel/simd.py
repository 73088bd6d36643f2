"""A float32 SIMD vector type for Numba kernels, and a small matrix product built on it.

Numba's auto-vectoriser does not keep a tile of sums in registers. These functions emit portable LLVM vector
instructions, which LLVM lowers to whatever the CPU has. Offsets count elements from the start of a C-contiguous array,
and are not bounds-checked. The array is float32, or uint16 that holds bfloat16.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from fewsight.accel.threads import compiled

# Two registers wide on x86, so that 6 vectors of sums keep both multiply-add units busy.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16
ROWS = 6  # the number of accumulator vectors that fit in AVX2's registers

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_FLAGS, _HALVES, _WORDS = (ir.VectorType(ir.IntType(bits), LANES) for bits in (1, 16, 32))


class _Lanes(types.Type):
    def __init__(self, name: str, llvm_type: ir.Type) -> None:
        self.llvm_type = llvm_type
        super().__init__(name)


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, lanes.llvm_type)


_floats = _Lanes("fewsight_floats", _FLOATS)
_flags = _Lanes("fewsight_flags", _FLAGS)


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: ir.Type) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype != types.uint16:
            return builder.load(_address(context, builder, signature, args, _FLOATS), align=4, typ=_FLOATS)
        halves = builder.load(_address(context, builder, signature, args, _HALVES), align=2, typ=_HALVES)
        return builder.bitcast(builder.shl(builder.zext(halves, _WORDS), _WORDS([16] * LANES)), _FLOATS)

    return _floats(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if array.dtype != types.uint16:
            builder.store(args[2], _address(context, builder, signature, args, _FLOATS), align=4)
            return
        # Round to the nearest bfloat16, ties to even. A NaN from arithmetic has zero low bits, so it stays NaN.
        bits, sixteen = builder.bitcast(args[2], _WORDS), _WORDS([16] * LANES)
        odd = builder.and_(builder.lshr(bits, sixteen), _WORDS([1] * LANES))
        rounded = builder.lshr(builder.add(builder.add(bits, _WORDS([0x7FFF] * LANES)), odd), sixteen)
        builder.store(builder.trunc(rounded, _HALVES), _address(context, builder, signature, args, _HALVES), align=2)

    return types.void(array, types.intp, _floats), emit


def _lane_by_lane(instruction: str) -> Any:
    def define(typing: Any, a: Any, b: Any) -> Any:
        return _floats(_floats, _floats), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    return intrinsic(define)


add, subtract, multiply = map(_lane_by_lane, ("fadd", "fsub", "fmul"))


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@intrinsic
def repeat(typing: Any, value: Any) -> Any:
    """``value`` in every lane."""
    return _floats(types.float32), lambda _, builder, __, args: _repeated(builder, args[0])


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a · b + c."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(function, args)

    return _floats(_floats, _floats, _floats), emit


@intrinsic
def greater(typing: Any, a: Any, b: Any) -> Any:
    """a > b, lane by lane, with NaN above every number, as in ``torch.topk``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_unordered(">", args[0], args[1])
        return builder.and_(above, builder.fcmp_ordered("==", args[1], args[1]))

    return _flags(_floats, _floats), emit


@intrinsic
def equals(typing: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fcmp_ordered("==", *args)

    return _flags(_floats, _floats), emit


@intrinsic
def select(typing: Any, flags: Any, a: Any, b: Any) -> Any:
    """a where the flag is set, b elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(*args)

    return _floats(_flags, _floats, _floats), emit


@intrinsic
def any_lane(typing: Any, flags: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(args[0], bits), bits(0))

    return types.boolean(_flags), emit


def linear_map(matrix: np.ndarray) -> Any:
    """A kernel function ``(source, at, step, target, at, step)`` that multiplies float32 vectors by a fixed matrix.

    It is written out term by term, so the matrix's zeros cost nothing.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def place(first: int, number: int) -> Any:
            data = context.make_array(signature.args[first])(context, builder, args[first]).data
            offset = builder.add(args[first + 1], builder.mul(args[first + 2], args[first + 2].type(number)))
            return builder.bitcast(builder.gep(data, [offset]), _FLOATS.as_pointer())

        inputs = [builder.load(place(0, number), align=4, typ=_FLOATS) for number in range(matrix.shape[1])]
        for number, row in enumerate(matrix.tolist()):
            pairs = [(vector, _FLOATS([factor] * LANES)) for vector, factor in zip(inputs, row, strict=True) if factor]
            terms = [builder.fmul(*pair, flags=["contract"]) for pair in pairs]
            builder.store(reduce(partial(builder.fadd, flags=["contract"]), terms), place(3, number), align=4)

    def define(typing: Any, source: Any, at: Any, step: Any, target: Any, to: Any, stride: Any) -> Any:
        return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit

    return intrinsic(define)


@intrinsic
def load_repeated(typing: Any, array: Any, offset: Any) -> Any:
    """One float32 of the array in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _repeated(builder, builder.load(_address(context, builder, signature, args, ir.FloatType())))

    return _floats(array, types.intp), emit


@njit(inline="always")
def leaky(values: Any, signs: Any, slope: Any) -> Any:
    """``values``, multiplied by ``slope`` wherever ``signs`` are not positive: LeakyReLU or its gradient."""
    return select(greater(signs, repeat(np.float32(0))), values, multiply(values, repeat(slope)))


def channel_vectors(channels: int) -> list[slice]:
    """Slices of ``LANES`` channels. If ``channels`` is not a multiple of that, the last overlaps the one before."""
    return [slice(stop - LANES, stop) for stop in (*range(LANES, channels, LANES), channels)]


@compiled
def product(
    left: Any, in_left: Any, right: Any, in_right: Any, out: Any, out_at: int, rows: int, depth: int, adding: bool
) -> None:
    """out [rows, LANES] = left [rows, depth] · right [depth, LANES], or += if ``adding``, in flat arrays.

    ``in_left`` and ``in_right`` are each matrix's offset and strides. Rows are rounded up to ``ROWS``, so the arrays
    must be padded to match.
    """
    (left_at, down, along), (right_at, step) = in_left, in_right
    for row in range(0, rows, ROWS):
        to, at = out_at + row * LANES, left_at + row * down
        a = b = c = d = e = f = repeat(np.float32(0))
        if adding:
            a, b, c = load(out, to), load(out, to + LANES), load(out, to + 2 * LANES)
            d, e, f = load(out, to + 3 * LANES), load(out, to + 4 * LANES), load(out, to + 5 * LANES)
        for k in range(depth):
            vector, here = load(right, right_at + k * step), at + k * along
            a = multiply_add(load_repeated(left, here), vector, a)
            b = multiply_add(load_repeated(left, here + down), vector, b)
            c = multiply_add(load_repeated(left, here + 2 * down), vector, c)
            d = multiply_add(load_repeated(left, here + 3 * down), vector, d)
            e = multiply_add(load_repeated(left, here + 4 * down), vector, e)
            f = multiply_add(load_repeated(left, here + 5 * down), vector, f)
        store(out, to, a)
        store(out, to + LANES, b)
        store(out, to + 2 * LANES, c)
        store(out, to + 3 * LANES, d)
        store(out, to + 4 * LANES, e)
        store(out, to + 5 * LANES, f)


@compiled
def scratch(size: int) -> Any:
    """A zeroed buffer aligned to a cache line. Loading a vector that straddles two lines takes twice as long."""
    buffer = np.zeros(size + 16, np.float32)
    skip = -(np.intp(buffer.ctypes.data) // 4) % 16
    return buffer[skip : skip + size]
