"""A first launch that copies operands into the layout that the main launch loads fastest.

One dimension becomes the innermost, and is padded with zeros to a multiple of 16 bytes. So NCHW becomes NHWC, and rows
of 999 elements become rows of 1,000. It runs on every call, and its time and energy count.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from kernel_tuner_ext.compiler.emit import overlap
from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES, element_type
from kernel_tuner_ext.compiler.ir import MAX_ELEMENTS, Axis, Read, Tensor, Workload
from kernel_tuner_ext.compiler.templates.estimate import ResourceUsage
from kernel_tuner_ext.core import Kernel, Launch
from kernel_tuner_ext.core.device import ceil_div

_THREADS = 256

_TILE_SIDE = 64
"""A block transposes about the square of so many elements, in rows of whole cache lines."""

_FUNCTIONS = """
template <class T, int COUNT> struct __align__(COUNT * sizeof(T)) Piece { T at[COUNT]; };

// [ROWS][DEPTH] becomes [ROWS][PADDED].
template <class T, int ROWS, int DEPTH, int PADDED>
__device__ __forceinline__ void pad_rows(const T* from, T* __restrict__ to, int block) {
  constexpr int WIDTH = 16 / sizeof(T);
  const int number = block * THREADS + threadIdx.x;
  const int row = number / (PADDED / WIDTH), depth = number % (PADDED / WIDTH) * WIDTH;
  if (row >= ROWS) return;
  Piece<T, WIDTH> piece;
  #pragma unroll
  for (int i = 0; i < WIDTH; ++i) piece.at[i] = depth + i < DEPTH ? from[row * DEPTH + depth + i] : T(0);
  ((Piece<T, WIDTH>*)to)[number] = piece;
}

// [outer][DEPTH][INNER] becomes [outer][INNER][PADDED], a tile of DOWN x ACROSS elements at a time.
template <class T, int DEPTH, int PADDED, int INNER, int DOWN, int ACROSS, int LOADED>
__device__ __forceinline__ void transpose(const T* from, T* __restrict__ to, int block) {
  constexpr int WIDTH = 16 / sizeof(T), TILES_ACROSS = (INNER + ACROSS - 1) / ACROSS;
  constexpr int TILES_DOWN = (PADDED + DOWN - 1) / DOWN, LOADS = (DOWN * ACROSS / LOADED + THREADS - 1) / THREADS;
  __shared__ T tile[DOWN][ACROSS + 4 / sizeof(T)];
  const int left = block % TILES_ACROSS * ACROSS, top = block / TILES_ACROSS % TILES_DOWN * DOWN;
  const int outer = block / TILES_ACROSS / TILES_DOWN;
  Piece<T, LOADED> held[LOADS] = {};
  #pragma unroll
  for (int turn = 0; turn < LOADS; ++turn) {
    const int number = (turn * THREADS + threadIdx.x) * LOADED, down = number / ACROSS, across = number % ACROSS;
    if (down < DOWN && top + down < DEPTH && left + across < INNER)
      held[turn] = *(const Piece<T, LOADED>*)(from + (outer * DEPTH + top + down) * INNER + left + across);
  }
  #pragma unroll
  for (int n = 0; n < LOADS * LOADED; ++n) {
    const int number = (n / LOADED * THREADS + threadIdx.x) * LOADED;
    if (number < DOWN * ACROSS) tile[number / ACROSS][number % ACROSS + n % LOADED] = held[n / LOADED].at[n % LOADED];
  }
  __syncthreads();
  #pragma unroll
  for (int turn = 0; turn < (DOWN * ACROSS / WIDTH + THREADS - 1) / THREADS; ++turn) {
    const int number = (turn * THREADS + threadIdx.x) * WIDTH, down = number % DOWN, across = number / DOWN;
    if (across >= ACROSS || left + across >= INNER || top + down >= PADDED) continue;
    Piece<T, WIDTH> piece;
    #pragma unroll
    for (int i = 0; i < WIDTH; ++i) piece.at[i] = tile[down + i][across];
    *(Piece<T, WIDTH>*)(to + (outer * INNER + left + across) * PADDED + top + down) = piece;
  }
}
""".replace("THREADS", str(_THREADS))


class Copy(NamedTuple):
    """The `packed` tensor is the `source` with one `dimension` moved to the end, and padded."""

    source: Tensor
    packed: Tensor
    dimension: int

    def call(self) -> tuple[str, int]:
        """The function that makes it, and the blocks that this takes."""
        shape, padded, width = self.source.shape, self.packed.shape[-1], VECTOR_BYTES // self.source.itemsize
        depth, kind = shape[self.dimension], element_type(self.source)
        outer, inner = math.prod(shape[: self.dimension]), math.prod(shape[self.dimension + 1 :])
        if inner == 1:
            return f"pad_rows<{kind}, {outer}, {depth}, {padded}>", ceil_div(self.packed.size // width, _THREADS)
        down = min(padded, _TILE_SIDE * min(4, max(1, _TILE_SIDE // inner)))
        across = min(inner, _TILE_SIDE * max(1, _TILE_SIDE // down))
        sizes = ", ".join(map(str, (depth, padded, inner, down, across, math.gcd(width, inner))))
        return f"transpose<{kind}, {sizes}>", outer * ceil_div(padded, down) * ceil_div(inner, across)


class Packing(NamedTuple):
    """The `workload` gives the same output from the `copies`."""

    workload: Workload
    copies: tuple[Copy, ...]

    def added_to(self, usage: ResourceUsage) -> ResourceUsage:
        moved = sum(tensor.size * tensor.itemsize for copy in self.copies for tensor in (copy.source, copy.packed))
        return usage._replace(further_launches=usage.further_launches + 1, further_bytes=usage.further_bytes + moved)


def packed(workload: Workload, dimensions: Sequence[int | None], widened: Axis | None = None) -> Packing | None:
    """Pack each read that is given a dimension. None if none is, or if a copy would be too large.

    With `widened`, those dimensions belong to a summed axis, which takes in the zeros and so becomes this one.
    """
    reads, copies, names = [], [], {workload.output_name, *(x.name for x in workload.inputs)}
    for read, dimension in zip(workload.reads, dimensions, strict=True):
        if dimension is not None:
            tensor, name = read.tensor, f"{read.tensor.name}_packed"
            while name in names:
                name += "_"
            names.add(name)
            kept, row = [d for d in range(len(tensor.shape)) if d != dimension], tensor.shape[dimension]
            copy = Tensor(name, (*(tensor.shape[d] for d in kept), padded_extent(row, tensor)), tensor.dtype)
            last = widened.as_index() if widened else read.indices[dimension]
            read = Read(copy, (*(read.indices[d] for d in kept), last))
            copies.append(Copy(tensor, copy, dimension))
        reads.append(read)
    if not copies or any(copy.packed.size > MAX_ELEMENTS for copy in copies):
        return None
    reduce_axes = tuple(widened if widened and x.name == widened.name else x for x in workload.reduce_axes)
    return Packing(dataclasses.replace(workload, reads=tuple(reads), reduce_axes=reduce_axes), tuple(copies))


def padded_extent(extent: int, tensor: Tensor) -> int:
    """Rounded up to whole vectors of the tensor's elements."""
    return extent + -extent % (VECTOR_BYTES // tensor.itemsize)


def with_packing_launch(kernel: Kernel, workload: Workload, packing: Packing) -> Kernel:
    """The kernel of `workload`, given that of the packed one. The copies are its last workspaces."""
    own = len(workload.inputs) + 1 + len(kernel.workspace_bytes)
    places = {tensor: n for n, tensor in enumerate(workload.inputs)}
    places |= {copy.packed: own + n for n, copy in enumerate(packing.copies)}
    positions = [*map(places.__getitem__, packing.workload.inputs), *range(len(workload.inputs), own)]
    launches = (
        dataclasses.replace(each, arguments=tuple(positions[n] for n in each.arguments or range(len(positions))))
        for each in kernel.launches
    )
    parameters, calls, blocks, name = [], [], 0, f"{workload.name}_pack"
    for n, copy in enumerate(packing.copies):
        (function, count), kind = copy.call(), element_type(copy.source)
        parameters.append(f"const {kind}* from_{n}, {kind}* __restrict__ to_{n}")
        calls.append(f"if (blockIdx.x < {blocks + count}) {function}(from_{n}, to_{n}, blockIdx.x - {blocks});")
        blocks += count
    source = f'extern "C" __global__ void __launch_bounds__({_THREADS}) {name}(\n    '
    source += ",\n    ".join(parameters) + f") {{\n  {overlap.WAIT}\n  " + "\n  else ".join(calls) + "\n}\n"
    arguments = tuple(places[tensor] for copy in packing.copies for tensor in (copy.source, copy.packed))
    return dataclasses.replace(
        kernel,
        source=f"{kernel.source}{_FUNCTIONS}\n{source}",
        launches=(Launch(name, (blocks, 1, 1), (_THREADS, 1, 1), arguments=arguments, overlaps=True), *launches),
        workspace_bytes=(*kernel.workspace_bytes, *(x.packed.size * x.packed.itemsize for x in packing.copies)),
    )
