"""Changing a device's settings for a sweep, and always changing them back."""

import atexit
import contextlib
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from kernel_tuner_ext.core.rows import CLOCK_PARAMETERS, DEVICE_SETTINGS, MEMORY_CLOCK, TEGRA_CLOCK
from kernel_tuner_ext.devices.amd import (
    AMD_IDENTITY_PREFIX,
    AmdGpu,
    StandInAmdSmi,
    amd_pci_addresses,
    hip_pci_addresses,
)
from kernel_tuner_ext.devices.amd.controls import AmdControls
from kernel_tuner_ext.devices.controls import Controls, Sweep
from kernel_tuner_ext.devices.journal import STAND_IN_MARK, Journal, abandoned_journals, journals_of
from kernel_tuner_ext.devices.nvml import NvmlGpu, StandInNvml, cuda_pci_addresses
from kernel_tuner_ext.devices.nvml.controls import NvmlControls
from kernel_tuner_ext.devices.tegra import TEGRA_IDENTITY_PREFIX, Tegra
from kernel_tuner_ext.errors import DeviceError, InputError
from kernel_tuner_ext.files import PathLike
from kernel_tuner_ext.signals import exiting_on_termination, uninterrupted

RESTORE_ADVICE = "Run `kte doctor --restore`, as root if the sweep ran as root."


@dataclass(frozen=True)
class Hardware:
    """Selects the real sensors and settings, which is the default, or stand-ins for them.

    Pass the same one as `hardware=` to `tune_kernel` and to its observers.

    Attributes:
        nvml: A stand-in to use in place of NVML.
        sysfs: Where the files of a Jetson and of RAPL are. A folder outside `/sys` with the same files is a stand-in.
        amdsmi: A stand-in to use in place of amdsmi.

    Example:
        >>> Hardware(StandInNvml("log.jsonl")).gpu(None).core_clock_mhz()
        1980
    """

    nvml: StandInNvml | None = None
    sysfs: PathLike = "/sys"
    amdsmi: StandInAmdSmi | None = None

    def gpu(self, uuid: str | None, pci_address: str | None = None) -> NvmlGpu:
        return NvmlGpu(uuid, pci_address, self.nvml)

    def amd_gpu(self, pci_address: str | None) -> AmdGpu:
        return AmdGpu(pci_address if self.is_amd(pci_address) else None, self.amdsmi)

    def amd_addresses(self) -> list[str]:
        if self.amdsmi:
            return list(self.amdsmi.addresses)
        return hip_pci_addresses() if self == Hardware() else []

    def is_amd(self, pci_address: str | None) -> bool:
        """With a stand-in for amdsmi, every device is."""
        if self.amdsmi or self.nvml or not pci_address:
            return bool(self.amdsmi)
        return any(each.endswith(pci_address.lower()) for each in amd_pci_addresses())

    def nvidia_addresses(self) -> list[str]:
        """Those of the GPUs that CUDA shows this process, in its order."""
        return ["stand-in"] if self.nvml else cuda_pci_addresses() if self == Hardware() else []

    def gpu_addresses(self) -> list[str]:
        return self.nvidia_addresses() or self.amd_addresses()

    def controls(self, parameters: Collection[str], uuid: str | None, pci_address: str | None = None) -> Controls:
        """Return the controls for these swept parameters: a Jetson's, or else those of the given GPU."""
        if TEGRA_CLOCK in parameters:
            return Tegra(self.sysfs)
        try:
            if self.is_amd(pci_address):
                return AmdControls(self.amd_gpu(pci_address))
            return NvmlControls(self.gpu(uuid, pci_address))
        except DeviceError as error:
            raise DeviceError(f"The clocks and power limit of this device cannot be set: {error}.") from None

    def controls_of(self, sweep: Sweep, device: int) -> Controls:
        """For the GPU with this number, or for a Jetson."""
        addresses = [None] if TEGRA_CLOCK in sweep else self.gpu_addresses()
        if not 0 <= device < len(addresses):
            raise DeviceError(
                f"There is no GPU {device} whose settings could be changed: {len(addresses)} are visible."
            )
        return self.controls(sweep, None, addresses[device])

    def restore_abandoned(self, run: str | None = None) -> list[str]:
        """Undo the changes of killed runs on this machine, or only those of `run`. Return the devices' names."""
        restored = []
        for journal in abandoned_journals():
            if run not in (None, journal.run):
                continue
            if STAND_IN_MARK in journal.identity and journal.identity not in self._stand_in_identities():
                journal.discard()  # no real device was changed, and none may be set from it
                continue
            if STAND_IN_MARK not in journal.identity and self != Hardware():
                continue
            if journal.identity.startswith(AMD_IDENTITY_PREFIX):
                controls: Controls = AmdControls(self.amd_gpu(AmdGpu.address_in(journal.identity)))
            else:
                is_tegra = journal.identity.startswith(TEGRA_IDENTITY_PREFIX)
                controls = self.controls([TEGRA_CLOCK] if is_tegra else [], journal.identity)
            _restore(controls, journal)
            restored.append(controls.name)
        return restored

    def _stand_in_identities(self) -> list[str]:
        amd = [self.amd_gpu(address).identity for address in self.amdsmi.addresses] if self.amdsmi else []
        return [Tegra(self.sysfs).identity, *amd, *([self.gpu(None).uuid] if self.nvml else [])]


def describe_abandoned() -> list[str]:
    """Return a sentence for each device of this machine whose settings a killed run left changed."""
    return [
        f"A killed run left {j.identity} with changed settings ({', '.join(j.originals)})."
        for j in abandoned_journals()
    ]


def resolve_sweep(controls: Controls, sweep: Sweep) -> dict[str, list[float]]:
    """Check each setting's values against the device, and expand 0 to all its clocks. Write nothing."""
    for name, values in sweep.items():
        if not len(values) or any(isinstance(value, str) for value in values):
            raise InputError(f"{name} needs one or more numbers, not {list(values)}.")
    resolved = controls.resolve({name: list(dict.fromkeys(values)) for name, values in sweep.items()})
    return {name: list(dict.fromkeys(resolved[name])) for name in DEVICE_SETTINGS if name in resolved}


class DeviceSettings:
    """Owns a device's settings for the length of a `with` block, and restores them however the block ends.

    Args:
        controls: The device's controls, from `Hardware.controls`.
        run: An ID for the journal, by which another process of the run can restore the settings if this one dies.

    Example:
        >>> hardware = Hardware(StandInNvml("log.jsonl"))
        >>> with DeviceSettings(hardware.controls(["nvml_pwr_limit"], None)) as settings:
        ...     settings.apply({"nvml_pwr_limit": 300})
        ...     hardware.nvml.changed
        {'limit_mw': 300000}
    """

    def __init__(self, controls: Controls, run: str = "") -> None:
        self.controls, self._run = controls, run
        self._current: dict[str, float] = {}
        self._lock = threading.Lock()
        self._exits: contextlib.ExitStack | None = None

    def __enter__(self) -> "DeviceSettings":
        self.controls.require_writable()
        with contextlib.ExitStack() as exits:
            self._journal, *others = exits.enter_context(journals_of(self.controls.identity))
            if any(journal.originals for journal in (self._journal, *others)):
                raise DeviceError(f"A killed run left {self.controls.name} with changed settings. {RESTORE_ADVICE}")
            exits.enter_context(exiting_on_termination())
            exits.callback(atexit.unregister, atexit.register(self.__exit__))
            self._journal.run, self._exits, self._current = self._run, exits.pop_all(), {}
        return self

    def apply(self, params: Mapping[str, Any]) -> None:
        """Set those of a configuration's settings that differ from the current ones."""
        with self._lock:
            for name in DEVICE_SETTINGS:
                if name in params and params[name] != self._current.get(name):
                    if self._exits is None:
                        raise DeviceError("Device settings are changed only inside their `with` block.")
                    self.controls.set(name, params[name], self._journal)
                    self._current[name] = params[name]
                    if name == MEMORY_CLOCK:  # as an application clock, it may have moved the core clock
                        self._current = {k: v for k, v in self._current.items() if k not in CLOCK_PARAMETERS}

    def __exit__(self, *_: object) -> None:
        with contextlib.ExitStack() as last, uninterrupted(), self._lock:
            if self._exits is not None:
                last.push(self._exits)
                self._exits = None
                _restore(self.controls, self._journal)


def _restore(controls: Controls, journal: Journal) -> None:
    """Undo all that can be undone, last change first. The rest stays in the journal."""
    failures = []
    for setting, original in reversed(list(journal.originals.items())):
        try:
            controls.undo(setting, original)
            journal.forget(setting)
        except DeviceError as error:
            failures.append(str(error))
    if failures:
        causes = " ".join(dict.fromkeys(failures))
        raise DeviceError(f"The settings of {controls.name} are still changed. {causes} {RESTORE_ADVICE}")
