"""Arithmetic on `lanes`. `minimum` and `maximum` give their second operand for a NaN."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gputui.engine.kmeans.cpu.lanes import address, shuffle


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lanewise(operation: Callable[..., Any], *operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return operation(builder, *args)

    return operands[0](*operands), emit


def _built_in(name: str, *operands: Any) -> Any:
    symbol = f"llvm.{name}.v{operands[0].count}f{operands[0].dtype.bitwidth}"

    def call(builder: Any, *args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [value.type for value in args])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), args)

    return _lanewise(call, *operands)


def _by_halves(operation: Callable[..., Any], lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, count = args[0], lanes.count
        while count > 1:
            count //= 2
            low = shuffle(builder, vector, vector, list(range(count)))
            high = shuffle(builder, vector, vector, list(range(count, 2 * count)))
            vector = operation(builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return lanes.dtype(lanes), emit


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.fadd, a, b)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.fsub, a, b)


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.fmul, a, b)


@intrinsic
def divide(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.fdiv, a, b)


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_lesser, a, b)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(_greater, a, b)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once where the processor can do that."""
    return _built_in("fmuladd", a, b, c)


@intrinsic
def square_root(_: Any, a: Any) -> Any:
    return _built_in("sqrt", a)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a < b, and `otherwise` in the rest."""

    def select(builder: Any, *args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _lanewise(select, a, b, then, otherwise)


@intrinsic
def if_equal(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where a = b, and `otherwise` in the rest."""

    def select(builder: Any, *args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", args[0], args[1]), args[2], args[3])

    return _lanewise(select, a, b, then, otherwise)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    return _by_halves(ir.IRBuilder.fadd, lanes)


@intrinsic
def lowest(_: Any, lanes: Any) -> Any:
    return _by_halves(_lesser, lanes)


@intrinsic
def highest(_: Any, lanes: Any) -> Any:
    return _by_halves(_greater, lanes)


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """An integer with a bit set for each lane where a ≤ b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", *args), ir.IntType(a.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), emit


@intrinsic
def first_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return _lanewise(lambda builder, value: builder.cttz(value, cgutils.false_bit), bits)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return _lanewise(ir.IRBuilder.ctpop, bits)


@intrinsic
def add_four(_: Any, matrix: Any, row: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Add four values to the start of matrix[row], with one load and one store."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = address(context, builder, matrix, args[0], [args[1], args[1].type(0)], 4)
        four = ir.Constant(ir.VectorType(args[2].type, 4), ir.Undefined)
        for lane, value in enumerate(args[2:]):
            four = builder.insert_element(four, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(place, align=1), four), place, 1)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, *[matrix.dtype] * 4), emit
