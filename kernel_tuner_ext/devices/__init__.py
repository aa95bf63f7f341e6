"""The only code that talks to sensors and to device settings, and the stand-ins for them."""

from kernel_tuner_ext.devices.amd import StandInAmdSmi
from kernel_tuner_ext.devices.nvml import NvmlGpu, StandInNvml
from kernel_tuner_ext.devices.settings import DeviceSettings, Hardware
from kernel_tuner_ext.devices.tegra import Tegra

__all__ = ["DeviceSettings", "Hardware", "NvmlGpu", "StandInAmdSmi", "StandInNvml", "Tegra"]
