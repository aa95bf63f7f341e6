"""Configurations as the columns x that a model learns from."""

import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernel_tuner_ext.core import Config, Space
from kernel_tuner_ext.search.surrogate.gp import cosine_basis

# "Tuned" means chosen on the seven spaces under "One objective" in docs/figures.md.
_WEIGHTS = {
    "magnitude": 0.5,  # a number's log, or its rank if the parameter can be 0 or less
    "one-hot": 0.05,  # which value a number has
    "power of two": 0.2,  # whether it is one
    "switch": 0.5,  # a parameter with two values
    "text": 0.25,  # which value anything else has
    "feature": 1.0,  # one of `Space.features`
    "product": 0.1,  # of two sizes, which are parameters with positive whole values
    "ratio": 0.5,
}
"""Tuned. The kinds of column, each with its w in `gp`: how much it is expected to matter before anything is fitted."""

_MAX_MEAN_SQUARED_DISTANCE = 2.5  # Tuned. Caps the weights, or with many columns no two points would be correlated.
_MAX_PAIRED_SIZES = 12  # Pairs grow with the square of this, and CPU time with them.
_MAX_ONE_HOT_VALUES = 64  # With more, a search rarely meets a value twice, so such columns would only cost time.
_FEATURE_GAIN = 100  # Features pass through arcsinh(gain × value), which is a log down to about 0.01 and allows 0.

_MONOMIAL_COLUMNS = 2  # Tuned. More can hold more effects, and more chance fits.
_MONOMIAL_SIZES = (3, 4)  # Pairs have their own columns, and the work of a thread in 2D takes four sizes.
_MONOMIAL_VARIANCE = 0.2  # Tuned. The a_j with which one is tried. More demands a stronger effect.
_MAX_TRIED_MONOMIALS = 600  # At each fit, which bounds its CPU time.
_MONOMIAL_RANGE_CONFIGS = 1000  # Their ranges come from so many. More cost memory, and barely widen them.


class Encoder:
    """Turns configurations into rows of columns that span about 0 to 1 over the `typical` configurations.

    The parameters' own columns come first. Then come the space's features or, where it has none, pairs of sizes.

    Attributes:
        groups: For each column, its index into `weights`. A parameter's one-hot columns share one.
        is_ordered: False for the one-hot columns of numbers, which only the Matérn covariance uses.
        is_pair: True for the products and ratios.
    """

    def __init__(self, space: Space, typical: Sequence[Config]) -> None:
        self.space = space
        self._positions = [{value: i for i, value in enumerate(values)} for values in space.tune_params.values()]
        self._tables: list[tuple[int, np.ndarray]] = []
        self._log_sizes: dict[int, np.ndarray] = {}
        self._kinds: list[str] = []
        for parameter, values in enumerate(space.tune_params.values()):
            if len(values) > 1:
                self._add_parameter(parameter, list(values))
        features = list(map(space.features, typical))
        self._feature_names = list(dict.fromkeys(name for each in features for name in each))
        sizes = [] if self._feature_names else list(self._log_sizes)[:_MAX_PAIRED_SIZES]
        self._pairs = list(itertools.combinations(sizes, 2))
        derived = ["product", "ratio"] * len(self._pairs) + ["feature"] * len(self._feature_names)
        kinds, widths = self._kinds + derived, [table.shape[1] for _, table in self._tables] + [1] * len(derived)

        raw = self._raw(typical, features)
        self._low, spans = raw.min(axis=0), np.ptp(raw, axis=0)
        self._span = np.where(spans > 0, spans, 1.0)
        self.typical_configs, self.typical = typical, self._scaled(raw)
        self.groups = np.repeat(np.arange(len(kinds)), widths)
        self.is_ordered = np.array([kind != "one-hot" for kind in kinds], dtype=bool)[self.groups]
        self.is_pair = np.array([kind in ("product", "ratio") for kind in kinds], dtype=bool)[self.groups]
        weights = np.array([_WEIGHTS[kind] for kind in kinds])
        distance = 2 * self.typical.var(axis=0) @ weights[self.groups]
        self.weights = weights * _MAX_MEAN_SQUARED_DISTANCE / max(distance, _MAX_MEAN_SQUARED_DISTANCE)

        # A size's first column is its scaled log. For a size with two values it is 0 or 1, and so needs stretching.
        self._size_columns = list(map([parameter for parameter, table in self._tables for _ in table.T].index, sizes))
        stretch = [np.ptp(self._log_sizes[size]) if len(self._log_sizes[size]) == 2 else 1 for size in sizes]
        self._size_spans = (self._span[self._size_columns] * stretch).astype(np.float32)

    def _add_parameter(self, parameter: int, values: list[Any]) -> None:
        def add(kind: str, table: Any) -> None:
            self._tables.append((parameter, np.reshape(table, (len(values), -1)).astype(np.float32)))
            self._kinds.append(kind)

        is_number = all(isinstance(value, numbers.Real) and np.isfinite(float(value)) for value in values)
        if len(values) == 2:
            add("switch", np.argsort(values) if is_number else [0, 1])
            if is_number and min(values) > 1:
                self._log_sizes[parameter] = np.log(np.array(values, dtype=float))
        elif not is_number:
            add("text", np.eye(len(values)))
        else:
            sizes = np.array(values, dtype=float)
            add("magnitude", np.log(sizes) if sizes.min() > 0 else sizes.argsort().argsort())
            if len(values) <= _MAX_ONE_HOT_VALUES:
                add("one-hot", np.eye(len(values)))
            if sizes.min() > 0 and (sizes % 1 == 0).all():
                self._log_sizes[parameter] = np.log(sizes)
                if not all(map(is_power_of_two, values)):
                    add("power of two", list(map(is_power_of_two, values)))

    def __call__(self, configs: Sequence[Config]) -> np.ndarray:
        return self._scaled(self._raw(configs, list(map(self.space.features, configs)) if self._feature_names else []))

    def log_sizes(self, x: np.ndarray) -> np.ndarray:
        """The logs of the sizes that are paired, each up to a constant."""
        return x[:, self._size_columns] * self._size_spans

    def _scaled(self, raw: np.ndarray) -> np.ndarray:
        return ((raw - self._low) / self._span).astype(np.float32)

    def _raw(self, configs: Sequence[Config], features: Sequence[dict[str, float]]) -> np.ndarray:
        at = [
            np.array([positions[config[parameter]] for config in configs], dtype=int)
            for parameter, positions in enumerate(self._positions)
        ]
        columns = [table[at[parameter]] for parameter, table in self._tables]
        columns += [
            self._log_sizes[a][at[a]] + sign * self._log_sizes[b][at[b]] for a, b in self._pairs for sign in (1, -1)
        ]
        if names := self._feature_names:
            values = np.array([[each.get(name, 0.0) for name in names] for each in features], dtype=float)
            columns.append(np.arcsinh(_FEATURE_GAIN * np.nan_to_num(values)).reshape(len(configs), len(names)))
        return np.column_stack([np.empty((len(configs), 0)), *columns])


def is_power_of_two(value: Any) -> bool:
    return isinstance(value, numbers.Real) and float(value) >= 1 and np.frexp(float(value))[0] == 0.5


class Monomials:
    """`count` further columns, each the scaled log of a product of sizes to the powers ±1, chosen by the data.

    They can hold an effect that no pair shows, such as a thread's work: tile_x × tile_y / (block_x × block_y).
    """

    def __init__(self, encoder: Encoder, rng: np.random.Generator) -> None:
        self._log_sizes, self._rng = encoder.log_sizes, rng
        typical = self._log_sizes(encoder.typical[:_MONOMIAL_RANGE_CONFIGS])
        unit = np.eye(typical.shape[1], dtype=np.float32)
        powers = [
            np.array((1, *signs), dtype=np.float32) @ unit[list(sizes)]
            for terms in _MONOMIAL_SIZES
            for sizes in itertools.combinations(range(len(unit)), terms)
            for signs in itertools.product((1, -1), repeat=terms - 1)
        ]
        self._powers = np.array(powers, dtype=np.float32).reshape(len(powers), len(unit))
        values = typical @ self._powers.T
        self._low, self._span = values.min(axis=0), np.maximum(np.ptp(values, axis=0), 1e-3)
        self.count = min(_MONOMIAL_COLUMNS, len(powers))
        self._chosen = np.arange(self.count)

    def _values(self, x: np.ndarray, which: np.ndarray) -> np.ndarray:
        return (self._log_sizes(x) @ self._powers[which].T - self._low[which]) / self._span[which]

    def extend(self, x: np.ndarray) -> np.ndarray:
        return np.hstack([x, self._values(x, self._chosen)])

    def choose(self, x: np.ndarray, y: np.ndarray, whitener: np.ndarray) -> None:
        """Draw monomials in proportion to their Bayes factors. `whitener` is that of a Gaussian process without any.

        With D = L⁻¹√a φ(monomial), A = DᵀD + I and b = DᵀL⁻¹y, the log of that factor is (bᵀA⁻¹b - log det A) / 2.
        """
        tried = np.union1d(self._chosen, self._rng.permutation(len(self._powers))[:_MAX_TRIED_MONOMIALS])
        basis = cosine_basis(self._values(x, tried), _MONOMIAL_VARIANCE**0.5)
        design = (basis.reshape(-1, len(x)) @ whitener.T.astype(basis.dtype)).reshape(basis.shape)
        a, b = design @ design.transpose(0, 2, 1) + np.eye(design.shape[1]), design @ (whitener @ y)
        log_factors = ((b * np.linalg.solve(a, b)).sum(axis=(1, 2)) / y.shape[1] - np.linalg.slogdet(a)[1]) / 2
        self._chosen = tried[np.argsort(-log_factors - self._rng.gumbel(size=len(tried)))[: self.count]]
