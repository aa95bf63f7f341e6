"""Timing the fastest few rows again under a sustained load, where a power limit may rank them otherwise."""

from kernel_tuner_ext import compat
from kernel_tuner_ext.core.rows import config_key
from kernel_tuner_ext.tuning.confirmation import merge_windows
from kernel_tuner_ext.tuning.jobs import MeasureLimits
from kernel_tuner_ext.tuning.passes import Pass, RunState

_MOST_FINALISTS, _BEHIND = 4, 0.06
"""Rows within this share of the fastest can still win under a power limit."""

_WINDOW_S = 0.25
"""Each gets two. Together they keep the GPU loaded for long enough that its power limit acts."""


class Finalists(Pass):
    """For a run without an energy sensor. The second round runs backwards, so that warming costs each the same."""

    def run(self, state: RunState) -> None:
        rows, space = state.store.current, state.problem.space
        times = {space.config_of(row): row["time"] for row in rows.values() if compat.ERROR_KEY not in row}
        ranked = sorted((config for config in times if config in space), key=times.__getitem__)
        configs = [config for config in ranked[:_MOST_FINALISTS] if times[config] <= (1 + _BEHIND) * times[ranked[0]]]
        # An earlier search's finalists would go before a lone leader that has no long window.
        has_rival = len(configs) > 1 or any(row.get("confirmed") for row in rows.values())
        if not (configs and has_rival) or not state.devices.info.replays_graphs:
            return
        first, second = (
            dict(state.scheduler.measure(order, limits=lambda config: MeasureLimits(_WINDOW_S)))
            for order in (configs, configs[::-1])
        )
        for config in configs:
            windows = first[config].row, second[config].row
            state.store.record(config, merge_windows(rows[config_key(config)], windows, ["time"]))
