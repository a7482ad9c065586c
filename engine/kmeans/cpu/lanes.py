"""SIMD values for Numba kernels.

LLVM's vectoriser neither keeps a running minimum and its index in registers nor promises an order
of summation, so the kernels name their vectors themselves. LLVM maps them to whatever the
processor has: one AVX-512 register, two of AVX2 or four of NEON.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

BYTES = 64
DOUBLES = BYTES // 8

_INDEX = ir.IntType(32)


class Lanes(types.Type):
    """As many floats of one type as fill `BYTES`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """A pointer to `count` floats, where the first three arguments are matrix, row and column."""
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, args[0])
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    first = cgutils.get_item_pointer(context, builder, kind, matrix, index)
    vector = ir.VectorType(context.get_value_type(kind.dtype), count)
    return builder.bitcast(first, vector.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX, len(order)), order)
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The lanes that start at matrix[row, column]."""
    lanes = Lanes(matrix.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, lanes.count), align=1)

    return lanes(matrix, row, column), emit


@intrinsic
def load_doubles(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """The `DOUBLES` values that start at matrix[row, column], as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, signature, args, DOUBLES), align=1)
        if matrix.dtype == types.float64:
            return vector
        return builder.fpext(vector, ir.VectorType(ir.DoubleType(), DOUBLES))

    return Lanes(types.float64)(matrix, row, column), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    if lanes != Lanes(matrix.dtype) or not matrix.mutable:
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[3], _address(context, builder, signature, args, lanes.count), align=1)
        return context.get_dummy_value()

    return types.none(matrix, row, column, lanes), emit


@intrinsic
def spread(_: Any, value: Any, like: Any) -> Any:
    """`value` in every lane, as the type of float that the array `like` holds."""
    lanes = Lanes(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[0], signature.args[0], lanes.dtype)
        empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
        first = builder.insert_element(empty, scalar, _INDEX(0))
        return _shuffle(builder, first, [0] * lanes.count)

    return lanes(value, like), emit


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, count = args[0], lanes.count
        while count > 1:
            count //= 2
            low = _shuffle(builder, vector, list(range(count)))
            high = _shuffle(builder, vector, list(range(count, 2 * count)))
            vector = builder.fadd(low, high)
        return builder.extract_element(vector, _INDEX(0))

    return lanes.dtype(lanes), emit


def _lanewise(operation: Callable[..., Any], *operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return operation(builder, *args)

    return operands[0](*operands), emit


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.fadd, a, b)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.fsub, a, b)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once where the processor can do that."""
    name = f"llvm.fmuladd.v{a.count}f{a.dtype.bitwidth}"

    def call(builder: Any, *args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _lanewise(call, a, b, c)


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
