"""A numba type for a block of float32 numbers that lives in vector registers, and its loads and stores.

LLVM won't keep an array in registers across a loop, which is what a fast inner product needs. A tile is
`rows` × `width` numbers, both fixed at compile time, held as one LLVM vector for each register.
Arrays are flat; uint16 arrays hold bfloat16, and uint8 and int16 arrays whole numbers. Nothing here checks bounds.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, register_model

from orbitpool.kernels.processor import LANES

FLOAT, INT = ir.FloatType(), ir.IntType(32)


def pieces(width: int) -> list[tuple[int, int]]:
    """(start, lanes) of the registers that hold a row. Lanes are powers of two, which LLVM needs."""
    found, start = [], 0
    while start < width:
        found.append((start, min(LANES, 1 << (width - start).bit_length() - 1)))
        start += found[-1][1]
    return found


class Tile(types.Type):
    """The numba type of `rows` × `width` float32 numbers in registers."""

    def __init__(self, rows: int, width: int) -> None:
        self.rows, self.width = rows, width
        self.registers = [(row, start, lanes) for row in range(rows) for start, lanes in pieces(width)]
        self.struct = ir.LiteralStructType([ir.VectorType(FLOAT, lanes) for *_, lanes in self.registers])
        super().__init__(f"Tile({rows}, {width})")

    def unpack(self, builder: Any, value: Any) -> list[Any]:
        return [builder.extract_value(value, index) for index in range(len(self.registers))]

    def pack(self, builder: Any, vectors: Sequence[Any]) -> Any:
        value = ir.Constant(self.struct, None)
        for index, vector in enumerate(vectors):
            value = builder.insert_value(value, vector, index)
        return value


@register_model(Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, tile: Tile) -> None:
        super().__init__(manager, tile, tile.struct)


def constant(element: Any, lanes: int, value: float) -> Any:
    return ir.Constant(ir.VectorType(element, lanes), [value] * lanes)


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """A vector with `scalar` in every lane."""
    single = builder.insert_element(constant(scalar.type, lanes, 0), scalar, INT(0))
    return builder.shuffle_vector(single, single, constant(INT, lanes, 0))


def vector_at(builder: Any, data: Any, offset: Any, start: int, lanes: int) -> Any:
    """A pointer to the vector of `lanes` elements at `data[offset + start]`."""
    pointer = builder.gep(data, [builder.add(offset, offset.type(start))])
    return builder.bitcast(pointer, ir.VectorType(data.type.pointee, lanes).as_pointer())


def data_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    pointer = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(pointer, context.get_data_type(kind.dtype).as_pointer())


def _pointers(context: Any, builder: Any, signature: Any, args: Any) -> Iterator[tuple[Any, int]]:
    data = data_of(context, builder, signature.args[1], args[1])
    for row, start, lanes in signature.args[0].registers:
        offset = builder.add(args[2], builder.mul(args[3], args[3].type(row)))
        yield vector_at(builder, data, offset, start, lanes), lanes


@intrinsic(prefer_literal=True)
def zeros(typing: Any, rows: Any, width: Any) -> Any:
    tile = Tile(rows.literal_value, width.literal_value)
    return tile(rows, width), lambda *_: ir.Constant(tile.struct, None)


@intrinsic
def load(typing: Any, like: Any, array: Any, offset: Any, stride: Any) -> Any:
    """A tile shaped as `like`, with row r from `array[offset + r * stride:]`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = []
        for pointer, lanes in _pointers(context, builder, signature, args):
            vector = builder.load(pointer, align=1)
            if array.dtype == types.uint16:
                bits = builder.shl(builder.zext(vector, ir.VectorType(INT, lanes)), constant(INT, lanes, 16))
                vector = builder.bitcast(bits, ir.VectorType(FLOAT, lanes))
            elif array.dtype == types.uint8:
                vector = builder.sitofp(builder.zext(vector, ir.VectorType(INT, lanes)), ir.VectorType(FLOAT, lanes))
            vectors.append(vector)
        return like.pack(builder, vectors)

    return like(like, array, types.intp, types.intp), build


def _to_bfloat16(builder: Any, vector: Any, lanes: int) -> Any:
    """Round to nearest, ties to even, as torch does."""
    bits = builder.bitcast(vector, ir.VectorType(INT, lanes))
    odd = builder.and_(builder.lshr(bits, constant(INT, lanes, 16)), constant(INT, lanes, 1))
    rounded = builder.add(bits, builder.add(odd, constant(INT, lanes, 0x7FFF)))
    nan = builder.fcmp_unordered("uno", vector, vector)
    high = builder.select(nan, constant(INT, lanes, 0x7FC0), builder.lshr(rounded, constant(INT, lanes, 16)))
    return builder.trunc(high, ir.VectorType(ir.IntType(16), lanes))


@intrinsic
def store(typing: Any, tile: Any, array: Any, offset: Any, stride: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        targets = _pointers(context, builder, signature, args)
        for vector, (pointer, lanes) in zip(tile.unpack(builder, args[0]), targets, strict=True):
            if array.dtype == types.uint16:
                vector = _to_bfloat16(builder, vector, lanes)
            elif array.dtype in (types.uint8, types.int16):
                whole = builder.fptosi(vector, ir.VectorType(INT, lanes))
                vector = builder.trunc(whole, ir.VectorType(ir.IntType(array.dtype.bitwidth), lanes))
            builder.store(vector, pointer, align=1)
        return context.get_dummy_value()

    return types.void(tile, array, types.intp, types.intp), build


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start loading `array[offset]` into L2 cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.bitcast(
            builder.gep(data_of(context, builder, array, args[0]), [args[1]]), ir.IntType(8).as_pointer()
        )
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, INT, INT, INT])
        builder.call(
            get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, INT(0), INT(2), INT(1)]
        )
        return context.get_dummy_value()

    return types.void(array, types.intp), build
