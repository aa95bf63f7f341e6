"""How much a model takes. These keep its memory to a few GB, and are checked before anything of that size is made."""

from kernel_tuner_ext.errors import InputError

LIMITS = {
    "rows": 1_000_000,  # to learn from or to predict; across GPUs, a pair is a row
    "inputs": 2_000,  # a text parameter has one for each value. The linear term costs their cube
    "rows × inputs": 30_000_000,  # a fit holds about six copies, as float64
    "GPUs": 32,  # every ordered pair of them is modelled, and an evaluation holds out each
    "clocks": 1000,  # cells. A board lists up to about 200 core clocks for each of a few memory clocks
}


def check_limit(what: str, count: int, remedy: str) -> None:
    """Raise if `count` is past the limit for `what`, which is a key of `LIMITS`."""
    if count > LIMITS[what]:
        raise InputError(f"This takes {count:,} {what}, and a model's limit is {LIMITS[what]:,}. {remedy}.")
