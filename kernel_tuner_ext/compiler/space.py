"""The space of a workload: the union of its templates' spaces."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache

from kernel_tuner_ext.compiler.ir import Workload
from kernel_tuner_ext.compiler.templates import TEMPLATE_KEY, TEMPLATES, analyse, schedule_from_params, unnamed_template
from kernel_tuner_ext.compiler.templates.base import Schedule
from kernel_tuner_ext.compiler.templates.estimate import Analysis
from kernel_tuner_ext.compiler.templates.favourites import Favourites, favourites_of
from kernel_tuner_ext.compiler.templates.prior import prior_ms
from kernel_tuner_ext.core import Config, DeviceInfo, Params, Space, UnionSpace
from kernel_tuner_ext.errors import InputError

_HOPELESS = 8
"""A guess whose estimate is so many times the best one's does not turn out to be the fastest."""


class WorkloadSpace(UnionSpace):
    """Every schedule of a workload that a device can run. The parameter `structure` names its template.

    Args:
        workload: The maths.
        device: Its limits bound the space, and its speeds enter the time estimates.
        known: Schedules that did well elsewhere, best first. A search starts with them, and their templates join
            those that apply to the workload anyway. Those for another kind of device are left out.
        parts: Each template's space, in place of the whole ones.
    """

    def __init__(
        self,
        workload: Workload,
        device: DeviceInfo,
        known: Sequence[Schedule] = (),
        parts: Mapping[str, Space] | None = None,
    ) -> None:
        known = [each for each in known if each.is_c == device.runs_c]
        self.workload, self.device, self.known = workload, device, known
        parts = parts or {
            name: template.space(workload, device, own)
            for name, template in TEMPLATES.items()
            if template.schedule.is_c == device.runs_c
            if (own := [each for each in known if each.template == name]) or template.applies(workload, device)
        }
        super().__init__(None if list(parts) == [unnamed_template(workload)] else TEMPLATE_KEY, parts)
        # A search asks for a configuration's features and its estimate one after the other.
        self._analyse = lru_cache(maxsize=8192)(self._analyse_afresh)
        self._prior_ms = lru_cache(maxsize=8192)(lambda x: prior_ms(self.schedule(x), self._analyse(x), device))

    def schedule(self, config: Config) -> Schedule:
        name, own = self.split(config)
        return TEMPLATES[name].schedule.from_params(self.workload, self.parts[name].params(own))

    def config_for(self, schedule: Schedule) -> Config:
        """The inverse of `schedule`."""
        return self.join_params({TEMPLATE_KEY: schedule.template, **schedule.params})

    @cached_property
    def leading_configs(self) -> Sequence[Config]:
        """The known schedules, and then each template's first, by their estimates."""
        firsts = [self.join(name, own) for name, part in self.parts.items() for own in part.initial_configs[:1]]
        return [*map(self.config_for, self.known), *sorted(firsts, key=self.estimate_ms)]

    @cached_property
    def initial_configs(self) -> Sequence[Config]:
        """The leading ones, and then the other guesses by their estimates.

        Hopeless guesses are left out, such as one thread for a whole tensor's sum.
        """
        configs, leading = super().initial_configs, set(self.leading_configs)
        known = set(map(self.config_for, self.known))
        most_ms = _HOPELESS * min(map(self.estimate_ms, configs), default=0)
        kept = [config for config in configs if config in known or self.estimate_ms(config) <= most_ms]
        if self.device.compute_capability is None:  # the estimates do not compare templates there, so they take turns
            return kept
        return sorted(kept, key=lambda config: 0 if config in leading else self.estimate_ms(config))

    def _analyse_afresh(self, config: Config) -> Analysis:
        return analyse(self.schedule(config), self.device)

    def features(self, config: Config) -> dict[str, float]:
        return self._analyse(config).features

    def estimate_ms(self, config: Config) -> float:
        """With the learnt prior's correction."""
        return self._prior_ms(config)

    def migrate(self, params: Params) -> Params:
        """A row of a cache that had fewer templates or fewer parameters names its schedule all the same."""
        with contextlib.suppress(InputError, KeyError):
            schedule = schedule_from_params(self.workload, params)
            if self.schedule(config := self.config_for(schedule)) == schedule:
                return self.params(config)
        return params


def find_favourites(workload: Workload, device: DeviceInfo) -> Favourites:
    """Find the favourites of all of a workload's templates. The compile pool does that for a network's layers."""
    _ = WorkloadSpace(workload, device).initial_configs
    return favourites_of(workload)
