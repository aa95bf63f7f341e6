"""Starting a new shape's search from the winners of similar shapes."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.caches.document import CacheReader
from kernel_tuner_ext.compiler import Workload, WorkloadSpace
from kernel_tuner_ext.core import Problem
from kernel_tuner_ext.core.dominance import front_of
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.core.rows import Row, energy_key
from kernel_tuner_ext.errors import CacheError, InputError
from kernel_tuner_ext.files import open_text
from kernel_tuner_ext.sketches import Sketch

NEAREST = 2
"""Typically one larger and one smaller shape of the same operator."""

_MOST_FILES, _LARGEST_BYTES = 300, 8 << 20  # looking at more would hold up the search


def doublings(one: Workload, other: Workload) -> float:
    """How many doublings lie between two workloads' extents. Infinite if they are not the same operator."""
    ours, theirs = ({axis.name: axis.extent for axis in each.all_axes} for each in (one, other))
    if (one.name, list(ours)) != (other.name, list(theirs)):
        return math.inf
    return sum(abs(math.log2(ours[name] / theirs[name])) for name in ours)


def starting_from(problem: Problem, rows: Iterable[Row]) -> Problem:
    """The same problem, whose search starts with these configurations of other shapes, fitted to its extents."""
    space = problem.space
    assert isinstance(space, WorkloadSpace)
    known = [space.schedule(config) for row in rows if (config := space.nearest(row))]
    return (
        replace(problem, space=WorkloadSpace(space.workload, space.device, [*known, *space.known]))
        if known
        else problem
    )


def nearest_caches(folder: Path, workload: Workload, device_name: str) -> list[Path]:
    """Those of other shapes of the operator, in the same type and on the same model of device."""
    files = itertools.islice(sorted([*folder.glob("*.json"), *folder.glob("*.json.gz")]), _MOST_FILES)
    found = []
    for path in files:
        with contextlib.suppress(InputError, CacheError, OSError):  # it is no cache of a sketch
            if path.is_file() and path.stat().st_size < _LARGEST_BYTES:
                with open_text(path, only_sniffing=True) as file:
                    header = reader.header if (reader := CacheReader(path, file)).find_header() else {}
                other = Sketch.from_header(header).workload
                if (header.get("device_name"), other.dtype) == (device_name, workload.dtype):
                    found.append((doublings(workload, other), path))
    return [path for distance, path in sorted(found) if 0 < distance < math.inf][:NEAREST]


def winners_in(path: Path) -> Iterator[Row]:
    """The fastest row and the one of least energy."""
    with contextlib.suppress(InputError, CacheError):
        rows = list(read_document(path).rows.values())
        for key in filter(None, ("time", energy_key({key for row in rows for key in row}))):
            yield from (rows[number] for number in front_of(rows, [Objective(key)])[:1])
