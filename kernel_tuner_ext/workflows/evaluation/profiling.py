"""One side's counters: ncu runs it once more, in a program of its own."""

import pickle
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernel_tuner_ext.backends import driver
from kernel_tuner_ext.counters import Ncu, Request
from kernel_tuner_ext.counters.failures import explain
from kernel_tuner_ext.counters.profiles import Profile
from kernel_tuner_ext.errors import KteError
from kernel_tuner_ext.files import strict_json
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions, Source


class Profiler:
    """The object in a disposable process, so that ncu and its target are bounded like any other job."""

    def profile(
        self, ncu: Ncu, request: Request, device: str, options: EvalOptions, sources: tuple[Source, Source | None]
    ) -> dict[str, Any]:
        Path("profiled").write_bytes(pickle.dumps((device, replace(options, hardware=None), sources)))
        filters = ["--profile-from-start", "off", *request.kernel_options]
        request = replace(request, cache_control="all" if options.l2 == "cold" else "none")
        try:
            outcome = ncu.profile([sys.executable, "-c", f"from {__name__} import main; main()"], request, filters)
        except KteError as error:
            return {"counters_absent": str(error)}
        if outcome.status or not outcome.launches:
            return {"counters_absent": explain(outcome.output)}
        profile = Profile.of(
            "reference" if sources[1] is None else "candidate", outcome.launches, emulated=ncu.is_stand_in
        )
        return {"counters": strict_json(profile.as_json())}


def main() -> None:
    from kernel_tuner_ext.workflows.evaluation.side import Side

    device, options, sources = pickle.loads(Path("profiled").read_bytes())
    side, sys.dont_write_bytecode = Side(device, options), True
    if failure := side.load(*sources):
        sys.exit(failure["reason"])
    side.run_profiled(lambda: driver.call("cuProfilerStart"), lambda: driver.call("cuProfilerStop"))
