"""Choosing the next batch of configurations: the initial ones, then a few by the priors, then by the model."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from kernel_tuner_ext.core import Config, ListedSpace, Space
from kernel_tuner_ext.search.history import first_new
from kernel_tuner_ext.search.surrogate.acquisition import Acquisition
from kernel_tuner_ext.search.surrogate.features import Encoder, is_power_of_two
from kernel_tuner_ext.search.surrogate.model import SurrogateModel
from kernel_tuner_ext.search.surrogate.priors import Prior, default_prior, from_estimate
from kernel_tuner_ext.search.surrogate.scores import best_first, normal_scores

# "Tuned" means chosen on the seven spaces under "One objective" in docs/figures.md.
_STARTUP_ROWS = 6  # Tuned. Measured before the model chooses. More give it a better start, out of the budget.
_POWER_OF_TWO_BIAS = 2.0  # Tuned. How strongly random startup rows prefer powers of two. 0 is uniform.
_DEFAULT_PRIOR_BIAS = 1.5  # Tuned. Likewise for the default prior, in log odds for each unit of its score.
_MARGIN_SCORES = 0.3  # Tuned. EHVI's reference point lies this far below the front. More favours the front's ends.

# Each of these trades CPU time, most of which goes to encoding candidates, against seeing more of a large space.
_LISTED_SAMPLE_CONFIGS = 6000  # The first pool of a listed space. Tuned: five of the seven spaces fit in whole.
_IMPLICIT_SAMPLE_CONFIGS = 500  # That of an implicit space, whose features are slow to compute.
_MAX_POOL_CONFIGS = 1500  # Beyond this, or the first pool's size, the least promising candidates are dropped.
_EARLY_EXPANSIONS = 0.6  # For each proposal, the neighbours of so many configurations join the pool.
_LATE_EXPANSIONS = 0.35  # Fewer, once the best rows have all been expanded.
_EARLY_ROWS = 256  # When that is taken to be so.
_CROSSOVERS = 20  # Tried for each proposal. Many are invalid.
_RANDOM_CONFIGS = 2  # Added for each proposal, so that the pool is not confined to one region.
_PROMISING_CONFIGS = 400  # The unmeasured candidates that expansions and crossovers draw on.


class Pool:
    """The candidates and the measured configurations, each encoded once. Row i of each array is for `configs[i]`."""

    def __init__(self, encoder: Encoder, priors: Sequence[Prior], objectives: int) -> None:
        self._encoder, self._priors = encoder, priors
        self._index: dict[Config, int] = {}
        self.configs: list[Config] = []
        self.x, self.prior_mean = encoder([]), np.empty((0, len(priors), objectives), dtype=np.float32)
        self.add(encoder.typical_configs, encoder.typical)
        self.add(config for prior in priors for config in prior.top_configs)

    def add(self, configs: Iterable[Config], x: np.ndarray | None = None) -> None:
        """Take in those that are new. If their encoding `x` is given, all of them must be new."""
        if new := [config for config in dict.fromkeys(configs) if config not in self]:
            x = self._encoder(new) if x is None else x
            prior_mean = np.empty((len(new), *self.prior_mean.shape[1:]), dtype=np.float32)
            for p, prior in enumerate(self._priors):
                prior_mean[:, p] = prior.prior_mean(new, x)
            self._index |= {config: i for i, config in enumerate(new, len(self.configs))}
            self.configs += new
            self.x, self.prior_mean = np.vstack([self.x, x]), np.vstack([self.prior_mean, prior_mean])

    def __contains__(self, config: Config) -> bool:
        return config in self._index

    def indices(self, configs: Iterable[Config]) -> np.ndarray:
        return np.array([self._index[config] for config in configs], dtype=int)

    def remove(self, indices: np.ndarray) -> None:
        kept = np.setdiff1d(np.arange(len(self.configs)), indices)
        self.configs, self.x, self.prior_mean = [self.configs[i] for i in kept], self.x[kept], self.prior_mean[kept]
        self._index = {config: i for i, config in enumerate(self.configs)}


class Proposer:
    """Proposes from a pool: all of a small space, or else a sample that grows around the good configurations.

    It begins with `first_configs`. The other `initial_configs` are candidates like any in the pool.
    """

    def __init__(
        self,
        space: Space,
        first_configs: Sequence[Config],
        initial_configs: Sequence[Config],
        objectives: int,
        fit_priors: Callable[[Encoder], Sequence[Prior]],
        within: float | None,
        rng: random.Random,
    ) -> None:
        self._space, self._first_configs, self._rng = space, first_configs, rng
        self._acquisition = Acquisition(within, _MARGIN_SCORES)
        self._numpy_rng = np.random.default_rng(rng.getrandbits(64))
        is_listed = isinstance(space, ListedSpace)
        sample = space.sample(_LISTED_SAMPLE_CONFIGS if is_listed else _IMPLICIT_SAMPLE_CONFIGS, rng)
        self._pool_is_complete = is_listed and len(sample) == space.size
        encoder = Encoder(space, list(dict.fromkeys([*initial_configs, *sample])))
        self._capacity = max(_MAX_POOL_CONFIGS, len(encoder.typical))
        priors = [*fit_priors(encoder), *from_estimate(encoder, objectives)]
        self._has_priors = bool(priors)
        self._model = SurrogateModel(encoder, self._numpy_rng)
        self._pool = Pool(encoder, priors or default_prior(encoder, objectives), objectives)
        self._by_priors, self._at_random = self._order_by_priors(), self._order_at_random(sample)
        self._expanded: set[Config] = set()
        self._expansions_owed = 0.0
        self._promising: list[Config] = []
        self._duplicates: set[Config] = set()

    def propose(self, count: int, measured: list[Config], logs: np.ndarray, pending: list[Config]) -> list[Config]:
        """Up to `count` new configurations, given the log costs of the measured ones."""
        taken = {*measured, *pending}
        batch = first_new(self._first_configs, count, taken)
        can_fit = np.isfinite(logs).any(axis=1).sum() > 1
        startup = min(_STARTUP_ROWS - len(taken) if can_fit else count, count - len(batch))
        follows_priors = self._has_priors and len(measured) < _STARTUP_ROWS
        batch += first_new(self._by_priors if follows_priors else self._at_random, startup, taken)
        if len(batch) < count and can_fit:
            batch += self._by_model(count - len(batch), measured, logs, [*pending, *batch])
        return batch or first_new(self._space.sample(len(taken) + count, self._rng), count, taken)

    def begin_with(self, configs: Sequence[Config]) -> None:
        self._first_configs = [*configs, *self._first_configs]

    def _order_by_priors(self) -> Iterator[Config]:
        """The best by all priors together and by each alone, in turns."""
        configs, prior_mean = list(self._pool.configs), self._pool.prior_mean
        views = [*prior_mean.mean(axis=1).T, *prior_mean.reshape(len(configs), -1).T]
        yield from (configs[i] for i in np.column_stack([np.argsort(-view) for view in views]).flat)

    def _order_at_random(self, sample: list[Config]) -> Iterator[Config]:
        """A random order that prefers moderate sizes, and powers of two, which fill warps and memory transactions."""
        log_odds = self._numpy_rng.gumbel(size=len(sample))  # sorting by log odds plus Gumbel noise draws by the odds
        for i, values in enumerate(self._space.tune_params.values()):
            if len(powers := set(filter(is_power_of_two, values))) > 1:
                is_power = np.array([config[i] in powers for config in sample])
                log_odds += _POWER_OF_TWO_BIAS * np.log(len(values) / len(powers)) * is_power
        if self._pool.prior_mean.size and not self._has_priors:
            log_odds += _DEFAULT_PRIOR_BIAS * self._pool.prior_mean[self._pool.indices(sample), 0, 0]
        yield from (sample[i] for i in np.argsort(-log_odds))

    def _by_model(self, count: int, measured: list[Config], logs: np.ndarray, pending: list[Config]) -> list[Config]:
        pool, scores, taken = self._pool, normal_scores(logs), {*measured, *pending}
        pool.add([*measured, *pending])
        if not self._pool_is_complete:
            self._grow_pool(count, [measured[i] for i in best_first(-scores)])
        known = pool.indices(measured)
        free = np.setdiff1d(np.arange(len(pool.configs)), known, assume_unique=True)
        if len(free) <= len(pending):
            return []
        mean, posterior = self._model.predict(
            pool.x[known], pool.prior_mean[known], scores, pool.x[free], pool.prior_mean[free]
        )
        if not self._pool_is_complete:
            # Noise flatters the best row, so expected improvement would favour only uncertain candidates, of which a
            # large space never runs out. So raise the highest mean to the best score, and add noise to each variance.
            mean += np.maximum(0, scores.max(axis=0) - mean.max(axis=0))
            posterior.include_noise()
        self._acquisition.observe(logs, scores)
        waiting = np.searchsorted(free, pool.indices(pending)).tolist()

        def accept(candidate: int) -> bool:
            """Pass over a configuration whose kernel is also that of one that is measured, pending or chosen."""
            config = pool.configs[free[candidate]]
            is_new = not self._space.is_duplicate(config, taken.__contains__)
            (taken if is_new else self._duplicates).add(config)
            return is_new

        choices = list(itertools.islice(self._acquisition.choose(mean, posterior, waiting, accept), count))
        batch = [pool.configs[free[candidate]] for candidate, _ in choices]
        if choices and not self._pool_is_complete:
            by_gain = free[np.argsort(-choices[0][1], kind="stable")]
            self._promising = [pool.configs[i] for i in by_gain[:_PROMISING_CONFIGS]]
            pool.remove(np.r_[by_gain[self._capacity :], pool.indices(self._duplicates.intersection(pool.configs))])
        return batch

    def _grow_pool(self, count: int, ranked: list[Config]) -> None:
        """Add neighbours, half of them around the best fifth of the rows and half around promising candidates."""
        leaders = ranked[: max(4, len(ranked) // 5)]
        rate = _EARLY_EXPANSIONS if len(ranked) < _EARLY_ROWS else _LATE_EXPANSIONS
        owed = self._expansions_owed + rate * count / 2
        half = math.ceil(owed)
        self._expansions_owed = owed - half
        centres = first_new(leaders, half, self._expanded)
        centres += first_new(self._promising, 2 * half - len(centres), self._expanded)
        new = [neighbour for centre in centres for neighbour in self._space.neighbours(centre)]
        children = dict.fromkeys(self._crossover(leaders) for _ in range(_CROSSOVERS * count))
        new += [child for child in children if child not in self._pool and child in self._space]
        new += self._space.sample(_RANDOM_CONFIGS * count, self._rng)
        self._pool.add(config for config in new if config not in self._duplicates)

    def _crossover(self, leaders: list[Config]) -> Config:
        """One of the very best, with a run of parameters from another good configuration. It may be invalid."""
        first = leaders[int(len(leaders) * self._rng.random() ** 3)]
        second = self._rng.choice(self._rng.choice((leaders, self._promising)) or leaders)
        start, stop = sorted(self._rng.sample(range(len(first) + 1), 2))
        return first[:start] + second[start:stop] + first[stop:]
