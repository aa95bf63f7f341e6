"""An operand's way from global memory, through a swizzled tile, into the fragments that `mma.sync` takes.

A tile has the orientation of its tensor. Its *lines* are rows if the operand is K-major, and otherwise positions along
K. The pieces of a line are permuted by the line's number, so that neither copies nor loads have bank conflicts.
"""

from dataclasses import dataclass
from functools import cached_property

from kernel_tuner_ext.compiler.emit.elements import VECTOR_BYTES
from kernel_tuner_ext.compiler.emit.indexing import Linear
from kernel_tuner_ext.compiler.emit.languages import WARP_SIZE
from kernel_tuner_ext.compiler.emit.statements import If, Loop, Statement
from kernel_tuner_ext.compiler.ir import extent
from kernel_tuner_ext.compiler.templates.gemm import Matrix
from kernel_tuner_ext.core.device import ceil_div

FRAGMENT_ROWS, FRAGMENT_BYTES = 16, 32
"""A fragment is four matrices of 8 rows and 16 bytes: one instruction's A, or the B of two."""

_WORD_BYTES, _BANKS_BYTES = 4, 128
"""The least that `cp.async` moves, and the width of all banks together."""


@dataclass(frozen=True)
class Operand:
    """A tile of `rows` x `depth` elements, which `threads` copy to `start` bytes into a stage. `name` is a or b."""

    name: str
    matrix: Matrix
    rows: int
    depth: int
    threads: int
    start: int

    @property
    def bytes(self) -> int:
        return self.rows * self.depth * self.matrix.itemsize

    @property
    def is_gathered(self) -> bool:
        """Whether its elements are too scattered for `cp.async`, so that they pass through registers."""
        return self.matrix.width * self.matrix.itemsize < _WORD_BYTES

    @property
    def loads_words(self) -> bool:
        """`ldmatrix` transposes only 16-bit elements."""
        return not self.matrix.is_k_major and self.matrix.itemsize == _WORD_BYTES

    @property
    def copy_bytes(self) -> int:
        return max(_WORD_BYTES, self.matrix.width * self.matrix.itemsize)

    @property
    def turns(self) -> int:
        """A thread's copies for each stage."""
        return ceil_div(self.bytes, self.copy_bytes * self.threads)

    @property
    def held(self) -> int:
        """The elements that a thread has in registers while the stage before is multiplied."""
        return 2 * self.turns * self.is_gathered

    @cached_property
    def _line_bytes(self) -> int:
        return (self.depth if self.matrix.is_k_major else self.rows) * self.matrix.itemsize

    def _address(self, stage: str, line: Linear, byte: Linear) -> str:
        piece = 2 * VECTOR_BYTES if self.loads_words else VECTOR_BYTES
        span = min(self._line_bytes, _BANKS_BYTES)
        pattern = line // (_BANKS_BYTES // span) % (span // piece) * piece
        fixed = line * self._line_bytes + byte // span * span + self.start
        return f"{stage} + {fixed} + (({byte % span}) ^ ({pattern}))"

    @cached_property
    def _copied(self) -> tuple[Linear, Linear, list[str]]:
        """The line of a thread's copy number `turn`, its first element there, and when it is in the tile."""
        each, count = self.copy_bytes // self.matrix.itemsize, self.bytes // self.copy_bytes
        number = Linear.variable("turn", self.turns) * self.threads + Linear.variable("tid", self.threads)
        in_tile = number.within(count)
        number, per_line = Linear.variable("tid", count) if in_tile else number, self._line_bytes // self.copy_bytes
        return number // per_line, number % per_line * each, in_tile

    def fetch(self, stage: str, batch: Linear, first_row: Linear, first_term: Linear, is_due: str) -> list[Statement]:
        """Start filling a stage. Padding, and a step that is not due, give zeros."""
        (line, along, in_tile), matrix = self._copied, self.matrix
        tensor, body = f"{matrix.read.tensor.name}_global", []
        for n in range(2 if self.is_gathered else 1):
            row, term = (line, along + n) if matrix.is_k_major else (along + n, line)
            at = batch, first_row + row, first_term + term
            offset, inside = matrix.offset(*at), " && ".join([is_due, *matrix.inside(*at)])
            if self.is_gathered:
                body.append(f"{self.name}_held[{self._held_pair + n}] = {inside} ? {tensor}[{offset}] : 0;")
            else:
                to = self._address(stage, line, along * matrix.itemsize)
                body.append(f"copy<{self.copy_bytes}>({to}, {tensor} + ({offset}), {inside});")
        return [Loop("turn", self.turns, [If(in_tile, body)], replicated=True)]

    def deposit(self, stage: str) -> list[Statement]:
        """Finish what `fetch` has started through registers."""
        (line, along, in_tile), pair = self._copied, self._held_pair
        word = f"{self.name}_held[{pair}] | (unsigned){self.name}_held[{pair + 1}] << 16"
        stored = f"store_word({self._address(stage, line, along * self.matrix.itemsize)}, {word});"
        return [Loop("turn", self.turns, [If(in_tile, [stored])], replicated=True)] if self.is_gathered else []

    @property
    def _held_pair(self) -> Linear:
        return Linear.variable("turn", self.turns) * 2

    def load_fragment(self, to: str, stage: str, fragment: Linear, depth: Linear) -> list[str]:
        """Fill four registers with a fragment, given its numbers along the rows and along K.

        Its matrices go down first for A, and along K first for B, as the instruction's registers do.
        """
        lane, itemsize = Linear.variable("lane", WARP_SIZE), self.matrix.itemsize

        def corner(number: Linear) -> tuple[Linear, Linear]:
            down, along = (number % 2, number // 2) if self.name == "a" else (number // 2, number % 2)
            return (fragment * 2 + down) * 8, (depth * 2 + along) * (VECTOR_BYTES // itemsize)

        if self.loads_words:
            corners = (corner(Linear(constant=n)) for n in range(4))
            places = (self._address(stage, term + lane % 4, (row + lane // 4) * itemsize) for row, term in corners)
            loads = [f"{to}[{n}] = load_word({place});" for n, place in enumerate(places)]
        else:
            row, term = corner(lane // 8)
            line, along = (row, term) if self.matrix.is_k_major else (term, row)
            function = "load_matrices" if self.matrix.is_k_major else "load_transposed"
            loads = [f"{function}({to}, {self._address(stage, line + lane % 8, along * itemsize)});"]
        return loads + [f"round_to_tf32({to});"] * (itemsize == _WORD_BYTES)

    @property
    def fetched_bytes(self) -> int:
        """Of a stage, without the rows that the matrix lacks."""
        return min(self.rows, extent(self.matrix.rows)) * self.depth * self.matrix.itemsize
