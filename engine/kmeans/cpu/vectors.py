"""A SIMD vector type for Numba kernels, with its loads and stores. `simd` has the arithmetic.

LLVM's vectoriser neither keeps a running minimum and its index in registers nor promises an order
of summation, so the kernels use explicit vectors. LLVM maps each to whatever the processor has: one
AVX-512 register, two of AVX2 or four of NEON.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

BYTES = 64
DOUBLES = BYTES // 8

_INDEX = ir.IntType(32)


class SimdVector(types.Type):
    """The Numba type of a vector of `BYTES` bytes, with one float in each lane."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = BYTES * 8 // dtype.bitwidth
        super().__init__(name=f"SimdVector({dtype})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: SimdVector) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.count))


def address(
    context: Any, builder: Any, matrix_type: Any, matrix: Any, index: Any, count: int
) -> Any:
    """Emits a pointer to `count` values at matrix[index]. `matrix_type` is the Numba type."""
    array = context.make_array(matrix_type)(context, builder, matrix)
    first = cgutils.get_item_pointer(context, builder, matrix_type, array, index)
    vector = ir.VectorType(context.get_value_type(matrix_type.dtype), count)
    return builder.bitcast(first, vector.as_pointer())


def _address(context: Any, builder: Any, signature: Any, args: Any, count: int) -> Any:
    """Calls `address` for an intrinsic whose first arguments are matrix, row and column."""
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    return address(context, builder, signature.args[0], args[0], index, count)


def shuffle(builder: Any, a: Any, b: Any, mask: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_INDEX, len(mask)), mask))


@intrinsic
def width(_: Any, like: Any) -> Any:
    """Returns the lanes in a vector of an array's type, as a compile-time constant."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.int64, SimdVector(like.dtype).count)

    return types.int64(like), emit


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Loads the vector that starts at matrix[row, column]."""
    vector_type = SimdVector(matrix.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector_type.count), align=1)

    return vector_type(matrix, row, column), emit


@intrinsic
def load_doubles(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Loads the `DOUBLES` values that start at matrix[row, column], as float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, signature, args, DOUBLES), align=1)
        if matrix.dtype == types.float64:
            return vector
        return builder.fpext(vector, ir.VectorType(ir.DoubleType(), DOUBLES))

    return SimdVector(types.float64)(matrix, row, column), emit


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    if value != SimdVector(matrix.dtype) or not matrix.mutable:
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[3], _address(context, builder, signature, args, value.count), align=1)
        return context.get_dummy_value()

    return types.none(matrix, row, column, value), emit


@intrinsic
def load_bytes(_: Any, matrix: Any, row: Any, column: Any, like: Any) -> Any:
    """Loads the bytes that start at matrix[row, column], as floats of the array `like`'s type."""
    vector_type = SimdVector(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(
            _address(context, builder, signature, args, vector_type.count), align=1
        )
        return builder.uitofp(vector, context.get_value_type(vector_type))

    return vector_type(matrix, row, column, like), emit


@intrinsic
def store_bytes(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Stores a vector of values from 0 to 255 as bytes, rounding down."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _address(context, builder, signature, args, value.count)
        integers = builder.fptosi(args[3], ir.VectorType(_INDEX, value.count))
        builder.store(
            builder.trunc(integers, ir.VectorType(ir.IntType(8), value.count)), pointer, 1
        )
        return context.get_dummy_value()

    return types.none(matrix, row, column, value), emit


@intrinsic
def broadcast(_: Any, value: Any, like: Any) -> Any:
    """Returns a vector of the array `like`'s type, with `value` in every lane."""
    vector_type = SimdVector(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        scalar = context.cast(builder, args[0], signature.args[0], vector_type.dtype)
        empty = ir.Constant(context.get_value_type(vector_type), ir.Undefined)
        first = builder.insert_element(empty, scalar, _INDEX(0))
        return shuffle(builder, first, first, [0] * vector_type.count)

    return vector_type(value, like), emit


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Starts to fetch matrix[row, column] into the cache. An index out of bounds is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(_address(context, builder, signature, args, 1), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INDEX(0), _INDEX(3), _INDEX(1)])  # to read, soon, as data
        return context.get_dummy_value()

    return types.none(matrix, row, column), emit
