"""SIMD values for Numba kernels, and the ways to and from memory. `simd` has the arithmetic.

LLVM's vectoriser neither keeps a running minimum and its index in registers nor promises an order
of summation, so the kernels name their vectors themselves. LLVM maps them to whatever the
processor has: one AVX-512 register, two of AVX2 or four of NEON.
"""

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


def address(context: Any, builder: Any, kind: Any, matrix: Any, index: Any, count: int) -> Any:
    """A pointer to `count` values from matrix[index], where `kind` is the matrix's Numba type."""
    array = context.make_array(kind)(context, builder, matrix)
    first = cgutils.get_item_pointer(context, builder, kind, array, index)
    vector = ir.VectorType(context.get_value_type(kind.dtype), count)
    return builder.bitcast(first, vector.as_pointer())


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """The same, where an intrinsic's first three arguments are matrix, row and column."""
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    return address(context, builder, signature.args[0], args[0], index, count)


def shuffle(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(order)), order))


@intrinsic
def width(_: Any, like: Any) -> Any:
    """How many of an array's floats fill the lanes. Unlike `itemsize`, this is a constant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.int64, Lanes(like.dtype).count)

    return types.int64(like), emit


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
def load_bytes(_: Any, matrix: Any, row: Any, column: Any, like: Any) -> Any:
    """The bytes that start at matrix[row, column], as the type of float that `like` holds."""
    lanes = Lanes(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, signature, args, lanes.count), align=1)
        return builder.uitofp(vector, context.get_value_type(lanes))

    return lanes(matrix, row, column, like), emit


@intrinsic
def store_bytes(_: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Store lanes that lie between 0 and 255, rounded down."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, lanes.count)
        whole = builder.fptosi(args[3], ir.VectorType(_INDEX, lanes.count))
        builder.store(builder.trunc(whole, ir.VectorType(ir.IntType(8), lanes.count)), address, 1)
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
        return shuffle(builder, first, first, [0] * lanes.count)

    return lanes(value, like), emit


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to bring matrix[row, column] into the cache. It does no harm if there is none such."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.bitcast(_address(context, builder, signature, args, 1), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [place, _INDEX(0), _INDEX(3), _INDEX(1)])  # to read, soon, as data
        return context.get_dummy_value()

    return types.none(matrix, row, column), emit
