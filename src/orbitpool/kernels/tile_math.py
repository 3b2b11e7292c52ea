"""Arithmetic on tiles. A number or a single row is broadcast wherever a tile is expected."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function, unpack_tuple
from numba.extending import intrinsic

from orbitpool.kernels.processor import BYTE_DOT
from orbitpool.kernels.tile import FLOAT, INT, Tile, constant, data_of, pieces, splat, vector_at


def _call(builder: Any, name: str, *args: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(get_or_insert_function(builder.module, kind, name), args, fastmath=fastmath)


def _fused(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return _call(builder, f"llvm.fmuladd.v{total.type.count}f32", a, b, total)


def _integer_dot(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Add the dot products of the small integers packed in each lane to `total`, whose bits are an int32."""
    lanes = total.type.count
    sums = builder.bitcast(total, ir.VectorType(INT, lanes))
    if BYTE_DOT:
        return builder.bitcast(_call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", sums, a, b), total.type)
    words = ir.VectorType(ir.IntType(16), 2 * lanes)
    name = "llvm.x86.avx512.pmaddw.d.512" if lanes == 16 else "llvm.x86.avx2.pmadd.wd"
    function = get_or_insert_function(builder.module, ir.FunctionType(sums.type, [words, words]), name)
    pairs = builder.call(function, [builder.bitcast(a, words), builder.bitcast(b, words)])
    return builder.bitcast(builder.add(sums, pairs), total.type)


def _each(operation: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of `operation(builder, *vectors)` applied register by register."""
    tile = next(kind for kind in kinds if isinstance(kind, Tile))
    kinds = tuple(kind if isinstance(kind, Tile) else types.float32 for kind in kinds)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [
            kind.unpack(builder, arg) * (tile.rows // kind.rows)
            if isinstance(kind, Tile)
            else [splat(builder, arg, lanes) for *_, lanes in tile.registers]
            for kind, arg in zip(kinds, args, strict=True)
        ]
        return tile.pack(builder, [operation(builder, *vectors) for vectors in zip(*operands, strict=True)])

    return tile(*kinds), build


@intrinsic
def add(typing: Any, a: Any, b: Any) -> Any:
    return _each(lambda builder, a, b: builder.fadd(a, b), a, b)


@intrinsic
def subtract(typing: Any, a: Any, b: Any) -> Any:
    return _each(lambda builder, a, b: builder.fsub(a, b), a, b)


@intrinsic
def multiply(typing: Any, a: Any, b: Any) -> Any:
    return _each(lambda builder, a, b: builder.fmul(a, b), a, b)


@intrinsic
def divide(typing: Any, a: Any, b: Any) -> Any:
    return _each(lambda builder, a, b: builder.fdiv(a, b), a, b)


@intrinsic
def positive(typing: Any, a: Any) -> Any:
    """max(a, 0)."""

    def clamp(builder: Any, a: Any) -> Any:
        zero = constant(FLOAT, a.type.count, 0)
        return builder.select(builder.fcmp_ordered(">", a, zero), a, zero)

    return _each(clamp, a)


@intrinsic
def larger(typing: Any, a: Any, b: Any) -> Any:
    """The maximum of numbers that are not NaN."""
    return _each(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), a, b)


@intrinsic
def smaller(typing: Any, a: Any, b: Any) -> Any:
    """The minimum of numbers that are not NaN."""
    return _each(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), a, b)


@intrinsic
def from_integers(typing: Any, a: Any) -> Any:
    """The values of a tile in which `add_outer` has summed integers."""
    return _each(lambda builder, a: builder.sitofp(builder.bitcast(a, ir.VectorType(INT, a.type.count)), a.type), a)


@intrinsic
def root(typing: Any, a: Any) -> Any:
    return _each(lambda builder, a: _call(builder, f"llvm.sqrt.v{a.type.count}f32", a), a)


@intrinsic
def total_of(typing: Any, tile: Any) -> Any:
    """The sum of all the tile's numbers."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        by_lanes: dict[int, Any] = {}
        for vector in tile.unpack(builder, args[0]):
            lanes = vector.type.count
            by_lanes[lanes] = builder.fadd(by_lanes[lanes], vector) if lanes in by_lanes else vector
        total = FLOAT(0)
        for lanes, vector in by_lanes.items():
            total = _call(builder, f"llvm.vector.reduce.fadd.v{lanes}f32", total, vector, fastmath=("reassoc",))
        return total

    return types.float32(tile), build


@intrinsic
def largest_of(typing: Any, tile: Any) -> Any:
    """The largest number of a tile that is one register wide, and holds no NaN."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector,) = tile.unpack(builder, args[0])
        name, kind = f"llvm.vector.reduce.fmax.v{vector.type.count}f32", ir.FunctionType(FLOAT, [vector.type])
        return builder.call(get_or_insert_function(builder.module, kind, name), [vector], fastmath=("nnan", "nsz"))

    return types.float32(tile), build


@intrinsic
def add_product(typing: Any, total: Any, a: Any, b: Any) -> Any:
    """total + a × b, as a fused multiply-add."""
    return _each(_fused, total, a, b)


@intrinsic
def if_above(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """`then` where a > b or a is NaN, which is how a maximum passes NaN on; elsewhere `otherwise`."""

    def choose(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        above = builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))
        return builder.select(above, then, otherwise)

    return _each(choose, a, b, then, otherwise)


@intrinsic
def rows(typing: Any, tile: Any) -> Any:
    """A tuple of the tile's rows, each a tile."""
    row = Tile(1, tile.width)
    result = types.UniTuple(row, tile.rows)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors, count = tile.unpack(builder, args[0]), len(row.registers)
        parts = [row.pack(builder, vectors[r * count : (r + 1) * count]) for r in range(tile.rows)]
        return context.make_tuple(builder, result, parts)

    return result(tile), build


@intrinsic
def add_outer(typing: Any, total: Any, x: Any, starts: Any, step: Any, weights: Any, offset: Any) -> Any:
    """One step of a matrix product: row r gains `x[starts[r] + step] * weights[offset:]`.

    In uint32 arrays each element is two bfloat16 numbers, and the product is their dot product. In int32 arrays it is
    likewise four bytes, unsigned in `x` and signed in `weights`; or, without `BYTE_DOT`, two 16-bit integers.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        inputs, panel = data_of(context, builder, x, args[1]), data_of(context, builder, weights, args[4])
        columns = {
            start: builder.load(vector_at(builder, panel, args[5], start, lanes), align=1)
            for start, lanes in pieces(total.width)
        }
        scalars = [
            builder.load(builder.gep(inputs, [builder.add(start, args[3])])) for start in unpack_tuple(builder, args[2])
        ]
        sums = []
        for (row, start, lanes), vector in zip(total.registers, total.unpack(builder, args[0]), strict=True):
            operands = vector, splat(builder, scalars[row], lanes), columns[start]
            if x.dtype == types.uint32:
                sums.append(_call(builder, f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}", *operands))
            elif x.dtype == types.int32:
                sums.append(_integer_dot(builder, *operands))
            else:
                sums.append(_fused(builder, *operands))
        return total.pack(builder, sums)

    return total(total, x, types.UniTuple(types.intp, total.rows), types.intp, weights, types.intp), build
