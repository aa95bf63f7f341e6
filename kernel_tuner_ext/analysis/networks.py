"""What a network's folder says beyond its layers' caches: how often each layer occurs, and the front of their sums."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from kernel_tuner_ext.caches.table import read_csv
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.files import PathLike

LAYERS_FILE, FRONT_FILE = "layers.csv", "front.csv"
SUM_PREFIX = "sum_of_"


@dataclass(frozen=True)
class NetworkFolder:
    """`layers` has the columns cache, layer and nodes. `front` has the sums in ms and J, once the run has ended."""

    path: Path
    layers: pd.DataFrame
    front: pd.DataFrame | None


def read_network(folder: PathLike) -> NetworkFolder | None:
    """Read the folder of a network's run, for `write_report`.

    Args:
        folder: The `--cache` of `kte tune`. For a folder that holds no network, the result is None.

    Example:
        >>> read_network("caches") is None
        True
    """
    if not (path := Path(folder, LAYERS_FILE)).is_file():
        return None
    layers = read_csv(path)
    if not {"cache", "layer", "nodes"} <= set(layers) or layers["nodes"].dtype.kind not in "iu":
        raise InputError(f"{path} needs the columns cache, layer and nodes, with whole numbers. Run `kte tune` again.")
    front = read_csv(Path(folder, FRONT_FILE)) if Path(folder, FRONT_FILE).is_file() else None
    sums = None if front is None else front.filter(regex=f"^{SUM_PREFIX}").select_dtypes("number")
    return NetworkFolder(Path(folder), layers.astype({"cache": str, "layer": str}), sums)
