"""How many energy windows the search saves by timing first, and what that costs the front, on recorded caches.

python benchmarks/screening.py CACHE...

Each cache is replayed in 20 random orders, of up to 200 rows at one set of device settings.
"""

import sys

import numpy as np

from kernel_tuner_ext.caches import read_cache
from kernel_tuner_ext.caches.columns import key_of_kind
from kernel_tuner_ext.core.dominance import hypervolume
from kernel_tuner_ext.core.rows import DEVICE_SETTINGS
from kernel_tuner_ext.tuning.dropping import DropLimit
from kernel_tuner_ext.tuning.run import DROP_FACTOR

ORDERS, ROWS, REFERENCE = 20, 200, 2.0


def replay(costs: np.ndarray) -> tuple[float, float]:
    """The share of the rows that get a window, and of the hypervolume up to twice the best that they have."""
    limit, kept = DropLimit(DROP_FACTOR, learns=True), []
    for ms, joules in costs:
        if ms <= limit.ms:
            kept.append((ms, joules))
            limit.note(ms, joules)
    reference = REFERENCE * costs.min(axis=0)
    return len(kept) / len(costs), hypervolume(np.array(kept), reference) / hypervolume(costs, reference)


for path in sys.argv[1:]:
    table, rng = read_cache(path), np.random.default_rng(0)
    keys = ["time", key_of_kind("energy", list(table))]
    table = table.dropna(subset=keys)
    groups = [rows for _, rows in table.groupby([x for x in DEVICE_SETTINGS if x in table] or (lambda _: 0))]
    found = np.array([replay(rng.permutation(groups[n % len(groups)][keys].to_numpy())[:ROWS]) for n in range(ORDERS)])
    print(f"{path}: {found[:, 0].mean():.0%} of the windows, at least {found[:, 1].min():.2%} of the hypervolume")
