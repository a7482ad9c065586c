"""Arithmetic on SIMD vectors. `minimum` and `maximum` return their second operand for a NaN."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gputui.engine.kmeans.cpu.vectors import address, shuffle


def _lesser(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _lanewise(operation: Callable[..., Any], *operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return operation(builder, *args)

    return operands[0](*operands), emit


def _llvm_intrinsic(name: str, *operands: Any) -> Any:
    symbol = f"llvm.{name}.v{operands[0].count}f{operands[0].dtype.bitwidth}"

    def call(builder: Any, *args: Any) -> Any:
        function_type = ir.FunctionType(args[0].type, [value.type for value in args])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, symbol), args
        )

    return _lanewise(call, *operands)


def _reduce(operation: Callable[..., Any], vector_type: Any) -> Any:
    """Reduces a vector to a scalar by combining its halves, so the order is fixed."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, count = args[0], vector_type.count
        while count > 1:
            count //= 2
            low = shuffle(builder, vector, vector, list(range(count)))
            high = shuffle(builder, vector, vector, list(range(count, 2 * count)))
            vector = operation(builder, low, high)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return vector_type.dtype(vector_type), emit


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
    """Returns a·b + c, rounded once if the processor has a fused multiply-add."""
    return _llvm_intrinsic("fmuladd", a, b, c)


@intrinsic
def square_root(_: Any, a: Any) -> Any:
    return _llvm_intrinsic("sqrt", a)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Selects `then` in the lanes where a < b, and `otherwise` in the rest."""

    def select(builder: Any, *args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return _lanewise(select, a, b, then, otherwise)


@intrinsic
def if_equal(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Selects `then` in the lanes where a = b, and `otherwise` in the rest."""

    def select(builder: Any, *args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", args[0], args[1]), args[2], args[3])

    return _lanewise(select, a, b, then, otherwise)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    return _reduce(ir.IRBuilder.fadd, vector)


@intrinsic
def lowest(_: Any, vector: Any) -> Any:
    return _reduce(_lesser, vector)


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    return _reduce(_greater, vector)


@intrinsic
def at_most(_: Any, a: Any, b: Any) -> Any:
    """Returns a bit mask of the lanes where a ≤ b."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<=", *args), ir.IntType(a.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), emit


@intrinsic
def first_bit(_: Any, bits: Any) -> Any:
    """Returns the index of the lowest bit that is set."""
    return _lanewise(lambda builder, value: builder.cttz(value, cgutils.false_bit), bits)


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return _lanewise(ir.IRBuilder.ctpop, bits)


@intrinsic
def add_four(_: Any, matrix: Any, row: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Adds four values to the start of matrix[row], with one load and one store."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = address(context, builder, matrix, args[0], [args[1], args[1].type(0)], 4)
        four = ir.Constant(ir.VectorType(args[2].type, 4), ir.Undefined)
        for lane, value in enumerate(args[2:]):
            four = builder.insert_element(four, value, ir.IntType(32)(lane))
        builder.store(builder.fadd(builder.load(pointer, align=1), four), pointer, 1)
        return context.get_dummy_value()

    return types.none(matrix, types.intp, *[matrix.dtype] * 4), emit
