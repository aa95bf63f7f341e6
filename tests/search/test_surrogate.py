"""The model-guided search."""

import itertools
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from kernel_tuner_ext.core import ListedSpace, Problem, ProductSpace
from kernel_tuner_ext.core.dominance import hypervolume
from kernel_tuner_ext.core.objectives import Objective
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.search import Surrogate
from kernel_tuner_ext.sketches import Sketch

CLOCKS = {"nvml_gr_clock": list(range(900, 1900, 100))}
BOTH = ("time", "energy")


@pytest.mark.parametrize("seed", range(3))
def test_it_finds_the_optimum_in_a_twentieth_of_the_space(seed, bowl, search):
    assert bowl.best in search(Surrogate(seed), bowl.space, bowl, 57).visited


def test_it_maximises_a_rate(bowl, search):
    def measure(config):
        return {"GB/s": 1 / bowl(config)["time"]} if "time" in bowl(config) else bowl(config)

    assert bowl.best in search(Surrogate(), bowl.space, measure, 57, ["GB/s"]).visited


def test_it_learns_where_kernels_fail(bowl, search):
    def measure(config):
        return bowl(config) if config[3] == "col" else {"__error__": "CompilationFailedConfig"}

    later = search(Surrogate(), bowl.space, measure, 60).visited[20:]
    assert sum(config[3] != "col" for config in later) < len(later) / 3


def test_a_queue_compiles_and_is_refilled_while_a_batch_is_measured(bowl, search):
    runner = search(Surrogate(), bowl.space, bowl, 100, parallelism=15)
    assert [len(batch) for batch in runner.batches] == [5] * 20
    assert min(runner.ahead[:-2]) >= 10 and runner.prefetched == set(runner.visited)
    assert bowl.best in runner.visited
    assert runner.prefetching_threads[-1] != threading.get_ident()
    assert search(Surrogate(), bowl.space, bowl, 100, parallelism=15).batches == runner.batches


def test_a_small_budget_is_not_spent_before_any_result_is_seen(search):
    space = Sketch.from_workload("conv2d:1,14,14,32,32,3,3").space()
    guesses, first = space.initial_configs, len(space.leading_configs) + 6

    def measure(config):
        return {"time": space.estimate_ms(config)}

    runner = search(Surrogate(), space, measure, 20, parallelism=15)
    assert runner.visited[:first] == guesses[:first] and not {*runner.visited} >= {*guesses[: first + 4]}
    assert max(map(len, runner.batches)) == 3 and max(runner.ahead[2:]) <= 3
    assert search(Surrogate(), space, measure, 100, parallelism=15).visited[: len(guesses)] == guesses


def test_a_planned_search_begins_with_the_plan_and_without_analysing_a_schedule(search, monkeypatch):
    problem, strategy = Sketch.from_workload("matmul:64,64,64").problem(), Surrogate(3)
    planned = strategy.plan(problem, [Objective("time")], {}, 4)
    monkeypatch.setattr("kernel_tuner_ext.compiler.space.analyse", lambda *_: pytest.fail("it analysed one"))
    assert search(strategy, problem.space, lambda _: {"time": 1}, 4).visited == planned
    assert planned == problem.space.initial_configs[:4]


def test_a_plan_learns_from_the_rows_and_keeps_to_the_budget(search, bowl):
    problem, strategy = Problem("k", 1, bowl.space, None, None), Surrogate()
    known = [each for each in bowl.space.sample(150, random.Random(0)) if each != bowl.best]
    rows = {config: bowl(config) for config in known}
    planned = strategy.plan(problem, [Objective("time")], rows, 15, len(known) + 10)
    assert len(planned) == 10 and bowl.best in planned and not set(planned) & set(known)
    runner = search(strategy, bowl.space, bowl, len(known) + 10, resumed=known, parallelism=15)
    assert runner.visited == known + planned


def test_a_plan_refuses_within_for_one_objective(bowl):
    rows = {config: bowl(config) for config in bowl.space.sample(20, random.Random(0))}
    with pytest.raises(InputError, match="two objectives"):
        Surrogate(within=5).plan(Problem("k", 1, bowl.space, None, None), [Objective("time")], rows, 15)


def test_searches_in_two_threads_leave_blas_its_threads(search, bowl):
    with threadpool_limits(2), ThreadPoolExecutor(2) as threads:
        search(Surrogate(), bowl.space, bowl, 10)
        before = threadpool_info()
        list(threads.map(lambda seed: search(Surrogate(seed), bowl.space, bowl, 30), range(2)))
        assert threadpool_info() == before


def test_a_budget_that_covers_the_space_keeps_every_compiler_busy(search):
    space = ListedSpace({"x": range(1, 21)}, [(x,) for x in range(1, 21)])
    runner = search(Surrogate(), space, lambda config: {"time": config[0]}, 20, parallelism=15)
    assert [len(batch) for batch in runner.batches] == [5] * 4


def test_a_batch_has_work_for_every_device(bowl, search):
    runner = search(Surrogate(), bowl.space, bowl, 16, parallelism=8, device_count=8)
    assert [len(batch) for batch in runner.batches] == [8, 8]
    runner = search(Surrogate(), bowl.space, bowl, 80, parallelism=40, device_count=40)
    assert [len(batch) for batch in runner.batches] == [40, 40]


def test_it_spends_little_on_slow_kernels_of_a_large_rugged_space(search):
    space = Sketch.from_workload("conv2d:1,14,14,32,32,3,3").space()

    def measure(config):
        return {"time": space.estimate_ms(config) * random.Random(str(config)).lognormvariate(0, 0.1)}

    times = [measure(config)["time"] for config in search(Surrogate(), space, measure, 100, parallelism=15).visited]
    assert np.quantile(times[50:], 0.75) < 2 * min(times)


def test_it_searches_a_listed_space_that_is_too_large_for_its_pool(search):
    params = dict.fromkeys("abcde", range(1, 10))
    space = ListedSpace(params, itertools.product(*params.values()))
    runner = search(Surrogate(), space, lambda c: {"time": 1 + np.abs(np.subtract(c, (3, 7, 5, 6, 3))).sum()}, 120)
    assert runner.best() == (3, 7, 5, 6, 3)


def clocked(bowl):
    def measure(config):
        row, clock = bowl(config), config[-1] / 1800
        if "time" not in row:
            return row
        return {"time": row["time"] / clock, "energy": row["time"] / clock * (0.4 + clock**3) * config[2] ** 0.5}

    return measure


@pytest.mark.parametrize("is_listed", [True, False])
def test_it_finds_the_front_of_a_clock_sweep_and_sweeps_only_good_kernels(is_listed, bowl, search):
    space, measure = ProductSpace(bowl.space, CLOCKS), clocked(bowl)
    everything = space.sample(space.size, random.Random(0))
    runner = search(Surrogate(), ListedSpace(space.tune_params, everything) if is_listed else space, measure, 120, BOTH)

    def volume(configs):
        return hypervolume(np.array([[measure(c).get(key, np.nan) for key in BOTH] for c in configs]), (4, 4))

    assert volume(runner.visited) > 0.95 * volume(everything)
    assert len({config[:-1] for config in runner.visited}) > 75


def test_it_finds_the_least_energy_within_a_percentage_of_the_fastest(bowl, search):
    space, measure = ProductSpace(bowl.space, CLOCKS), clocked(bowl)
    rows = {c: row for c in space.sample(space.size, random.Random(0)) if "time" in (row := measure(c))}
    limit = 1.3 * min(row["time"] for row in rows.values())
    wanted = min((config for config in rows if rows[config]["time"] <= limit), key=lambda c: rows[c]["energy"])
    visited = search(Surrogate(within=30), space, measure, 100, BOTH).visited
    assert wanted in visited
    assert (*bowl.best, 1800) in visited
    with pytest.raises(InputError, match="two objectives"):
        search(Surrogate(within=30), space, measure, 100)


def test_a_planned_sweep_begins_as_any_other_and_goes_on_to_other_clocks(bowl, search):
    space, strategy = ProductSpace(bowl.space, CLOCKS), Surrogate()
    strategy.plan(Problem("k", 1, space, None, None), list(map(Objective, BOTH)), {}, 15, 30)
    planned, plain = (search(each, space, clocked(bowl), 30, BOTH).visited for each in (strategy, Surrogate()))
    assert planned[:6] == plain[:6] and len({config[-1] for config in planned}) > 1


def test_one_kernel_at_many_clocks(search):
    space = ListedSpace({"block": [32], **CLOCKS}, itertools.product([32], *CLOCKS.values()))
    runner = search(Surrogate(), space, lambda config: {"time": 1 + abs(config[1] - 1200) / 1000}, None)
    assert len(runner.visited) == 10
    assert (32, 1200) in runner.visited[:6]


@pytest.mark.parametrize("core_clocks", [[1800], [900, 1400, 1800]])
def test_a_setting_with_one_value_is_kept_and_disturbs_nothing(core_clocks, bowl, search):
    space = ProductSpace(bowl.space, {"nvml_mem_clock": [5000], "nvml_gr_clock": core_clocks})
    assert search(Surrogate(), space, clocked(bowl), 60).best() == (*bowl.best, 5000, 1800)


def test_a_sweep_keeps_to_the_pairs_that_restrictions_allow(bowl, search):
    everything = itertools.product(bowl.space.configs, *CLOCKS.values())
    allowed = [(*kernel, clock) for kernel, clock in everything if clock <= 2000 - 100 * kernel[0]]
    visited = search(Surrogate(), ListedSpace(bowl.params | CLOCKS, allowed), clocked(bowl), 40, BOTH).visited
    assert len(visited) == 40
    assert set(visited) <= set(allowed)


def test_the_estimate_of_a_space_that_cannot_count_itself_leads_the_search(bowl, search):
    class Estimated(ListedSpace):
        size = None

        def sample(self, count, rng):
            return bowl.space.sample(count, rng)

        def estimate_ms(self, config):
            return bowl(config).get("time")

    visited = search(Surrogate(), Estimated(bowl.params, bowl.space.configs), bowl, 10).visited
    assert (visited[0], len(visited)) == (bowl.best, 10)


def test_rows_without_an_energy_still_teach_their_time(bowl, search):
    def measure(config):
        lacking = {"energy_absent": "the sensor gave no reading"}
        return bowl(config) | lacking if "time" in bowl(config) else bowl(config)

    assert bowl.best in search(Surrogate(), bowl.space, measure, 70, BOTH).visited


@pytest.mark.parametrize("further", [{}, {"nvml_gr_clock": [1000, 1500]}])
def test_it_measures_a_sketchs_kernel_under_one_configuration_only(further, search):
    problem = Sketch.from_workload("conv2d:1,14,14,32,32,3,3").problem().with_settings(further)
    space = problem.space
    visited = search(Surrogate(), space, lambda c: {"time": space.estimate_ms(c)}, 70, parallelism=12).visited
    kernels = [(problem.candidate(params).digest, params.get("nvml_gr_clock")) for params in map(space.params, visited)]
    assert len(set(kernels)) == 70


def test_the_first_batch_is_chosen_before_the_slow_libraries_load():
    program = """
import itertools, random, sys, numpy
from kernel_tuner_ext.core import ListedSpace
from kernel_tuner_ext.search.surrogate import proposer
params = {"a": [1, 2, 4, 8], "b": [2, 3, 4]}
space = ListedSpace(params, itertools.product(*params.values()))
search = proposer.Proposer(space, [], [], 1, lambda encoder: [], None, random.Random(0))
print(len(search.propose(8, [], numpy.empty((0, 1)), [])), {"xgboost", "pandas", "scipy.special"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "8 set()\n"


@pytest.mark.parametrize(("parallelism", "is_beside"), [(1, False), (6, True)])
def test_libraries_load_beside_measurements_only_where_kernels_compile_there(
    search, bowl, monkeypatch, parallelism, is_beside
):
    threads = []
    monkeypatch.setattr(
        "kernel_tuner_ext.search.surrogate.strategy.load_libraries", lambda: threads.append(threading.get_ident())
    )
    search(Surrogate(), bowl.space, bowl, 20, parallelism=parallelism)
    assert bool(set(threads) - {threading.get_ident()}) == is_beside
