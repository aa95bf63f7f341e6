"""What `measure` and `monitor` return."""

from dataclasses import dataclass, field


@dataclass
class Measurement:
    """The time and energy of one call, or of a stretch of code. What was not measured is None, never zero.

    Attributes:
        time: In ms.
        energy: In J.
        energy_uncertainty: The half-width of the energy's 90% interval, in J.
        power: The mean power, in W.
        energy_absent: Why there is no energy.
        device: The device's name.
        sensor: The prefix of the sensor that gave the energy, such as "nvml".
        emulated: Whether the sensor or the settings were a stand-in's.
        core_freq: The core's mean clock, in MHz.
        mem_freq: Likewise the memory's.
        clock_held: Whether the clocks stayed where they were, or where they were set.
        eager: Why the function was called from Python, so that the time includes the host's. None for a CUDA graph.
        restored: Whether the function changes its inputs, and so got them anew for each call.
        settings: In a sweep, the clocks and the power limit that were set, under their names in a cache.
        sweep: A measurement for each combination of the settings that were given.
        cheapest: The one among those with the least energy.
        devices: From `monitor`, a measurement for each sensor and device.
    """

    time: float = float("nan")
    energy: float | None = None
    energy_uncertainty: float | None = None
    power: float | None = None
    energy_absent: str | None = None
    device: str = ""
    sensor: str | None = None
    emulated: bool = False
    core_freq: float | None = None
    mem_freq: float | None = None
    clock_held: bool | None = None
    eager: str | None = None
    restored: bool = False
    settings: dict[str, float] = field(default_factory=dict)
    sweep: list["Measurement"] = field(default_factory=list)
    cheapest: "Measurement | None" = None
    devices: list["Measurement"] = field(default_factory=list)

    @property
    def energy_interval(self) -> tuple[float, float] | None:
        """The lower and the upper end of the 90% interval, in J."""
        if self.energy is None or self.energy_uncertainty is None:
            return None
        return self.energy - self.energy_uncertainty, self.energy + self.energy_uncertainty

    def __str__(self) -> str:
        energy = f"no energy ({str(self.energy_absent).rstrip('.')})"
        if self.energy is not None:
            energy = f"{self.energy:.4g} ± {self.energy_uncertainty:.2g} J, {self.power:.0f} W"
        notes = [f"called eagerly, as {self.eager}"] * bool(self.eager) + ["emulated"] * self.emulated
        return "; ".join([f"{self.time:.4g} ms, {energy}", *notes])
