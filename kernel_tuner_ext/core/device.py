"""What is known about a device, and how many blocks one of its multiprocessors (SMs) holds at once."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Numbers = Any
"""A number, or a NumPy array that holds one for each of many configurations."""

SM_PARTITIONS = 4
"""An SM has this many warp schedulers, each with its own quarter of the registers (compute capability 5.0 and up)."""

_REGISTER_UNIT = 256
"""A warp's registers are allocated in multiples of this (`cuda_occupancy.h`)."""

_SM_FIELDS = ("fp32_lanes", "threads_per_sm", "blocks_per_sm", "shared_bytes_per_sm")
_SM_LIMITS = {
    5.0: (128, 2048, 32, 64 << 10),
    5.2: (128, 2048, 32, 96 << 10),
    6.0: (64, 2048, 32, 64 << 10),
    6.1: (128, 2048, 32, 96 << 10),
    7.0: (64, 2048, 32, 96 << 10),
    7.5: (64, 1024, 16, 64 << 10),
    8.0: (64, 2048, 32, 164 << 10),
    8.6: (128, 1536, 16, 100 << 10),
    8.9: (128, 1536, 24, 100 << 10),
    9.0: (128, 2048, 32, 228 << 10),
    10.0: (128, 2048, 32, 228 << 10),
    12.0: (128, 1536, 24, 100 << 10),
}
"""`_SM_FIELDS` by compute capability, from the technical specifications of the CUDA Programming Guide."""

_HEADER_FIELDS = (
    *("threads_per_block", "shared_bytes_per_block", "registers_per_block", "registers_per_thread", "warp_size"),
    *("multiprocessors", "registers_per_sm", *_SM_FIELDS, "clock_mhz", "bandwidth_gbs", "l2_bytes"),
)


@dataclass(frozen=True)
class DeviceInfo:
    """A device's identity, limits and speeds. Spaces, time estimates and models all work from this.

    What a device does not report keeps its default: the limits for a block that every CUDA GPU meets, and otherwise
    the figures of a V100.

    Attributes:
        runs_c: Whether its kernels are C functions. `multiprocessors` are then threads, `fp32_lanes` the floats of a
            vector, and `registers_per_thread` the vector registers.
        compute_capability: Such as 8.6, or None for a device that is not used through CUDA.
        clock_mhz: The core's boost clock.
        bandwidth_gbs: The peak bandwidth of device memory, in GB/s.
        memory_bytes: The memory that was free when it was opened, if that is known.
        power_w: The default power limit.
        tensor_tflops: The dense peak of its tensor cores in 16 bits, with float32 sums, if that is known.
        fp32_lanes: FP32 operations that an SM starts in a cycle.
        sustained_gbs: The bandwidth that a streaming kernel was measured to reach, if anyone has measured it.
        sustained_gflops: Likewise for FP32 arithmetic.
        launch_us: Likewise, the least time between launches. It depends on the host as much as on the GPU.
        versions: Of the driver and the compiler.
        nvrtc_options: Set where kernels for this device can be compiled in another process.

    Example:
        >>> h100 = DeviceInfo.of_architecture(9.0, name="H100", multiprocessors=132)
        >>> h100.resident_blocks(threads=256, registers=64, shared_bytes=0)
        4
    """

    name: str = ""
    is_cpu: bool = False
    uuid: str | None = None
    pci_address: str | None = None
    compute_capability: float | None = None
    runs_c: bool = False

    threads_per_block: int = 1024
    shared_bytes_per_block: int = 48 << 10
    registers_per_block: int = 65536
    registers_per_thread: int = 255
    warp_size: int = 32

    multiprocessors: int = 80
    fp32_lanes: int = 64
    threads_per_sm: int = 2048
    blocks_per_sm: int = 32
    shared_bytes_per_sm: int = 96 << 10
    registers_per_sm: int = 65536

    clock_mhz: float = 1530
    bandwidth_gbs: float = 900
    l2_bytes: int = 6 << 20
    memory_bytes: int | None = field(default=None, compare=False)
    power_w: float = 250
    tensor_tflops: float | None = None
    sustained_gbs: float | None = None
    sustained_gflops: float | None = None
    launch_us: float | None = None

    versions: Mapping[str, object] = field(default_factory=dict, compare=False)
    nvrtc_options: tuple[str, ...] | None = None

    @classmethod
    def of_architecture(cls, compute_capability: float, **fields: Any) -> "DeviceInfo":
        """A device with the SM limits of this compute capability, or of the nearest earlier one that is known."""
        nearest = max((known for known in _SM_LIMITS if known <= compute_capability), default=min(_SM_LIMITS))
        limits: dict[str, Any] = dict(zip(_SM_FIELDS, _SM_LIMITS[nearest], strict=True))
        return cls(compute_capability=compute_capability, **limits | fields)

    @classmethod
    def from_header(cls, header: Mapping[str, Any], base: "DeviceInfo | None" = None) -> "DeviceInfo":
        """The device on which a cache was measured. `base` has what the header lacks, such as a data sheet's speeds."""
        stored = header["device"] if isinstance(header.get("device"), dict) else {}
        if base is None and str(stored.get("compute_capability")).isdecimal():
            base = cls.of_architecture(int(stored["compute_capability"]) / 10)
        known = {
            key: stored[key] for key in _HEADER_FIELDS if type(stored.get(key)) in (int, float) and stored[key] > 0
        }
        return dataclasses.replace(base or cls(), name=header.get("device_name", ""), **known)

    def to_header(self) -> dict[str, object]:
        """The value of a cache's key `device`. What may be only a default, and not this device's, is left out."""
        default = DeviceInfo()
        fields = {key: getattr(self, key) for key in _HEADER_FIELDS}
        if self.compute_capability is None:
            fields = {key: value for key, value in fields.items() if value != getattr(default, key)}
            return {"uuid": self.uuid, **self.versions, **fields}
        capability = str(round(10 * self.compute_capability))
        return {"uuid": self.uuid, "compute_capability": capability, **self.versions, **fields}

    @property
    def peak_gflops(self) -> float:
        """The FP32 peak, counting a fused multiply-add as two operations."""
        return 2 * self.fp32_lanes * self.multiprocessors * self.clock_mhz / 1000

    def warps(self, threads: Numbers) -> Numbers:
        """The warps of a block with this many threads."""
        return ceil_div(threads, self.warp_size)

    def register_limit(self, threads: Numbers, blocks: Numbers = 1) -> Numbers:
        """The most registers that a thread can have, if an SM is to hold so many such blocks."""
        warps = ceil_div(self.warps(threads) * blocks, SM_PARTITIONS)
        per_warp = self.registers_per_sm // SM_PARTITIONS // warps // _REGISTER_UNIT * _REGISTER_UNIT
        return minimum(self.registers_per_thread, per_warp // self.warp_size)

    def resident_blocks(self, threads: Numbers, registers: Numbers, shared_bytes: Numbers) -> Numbers:
        """How many blocks an SM holds at once, with CUDA's allocation granularities. 0 means that none can launch.

        `threads` and `shared_bytes` are per block, and `registers` per thread.
        """
        warps = self.warps(threads)
        warp_registers = ceil_div(maximum(registers, 1) * self.warp_size, _REGISTER_UNIT) * _REGISTER_UNIT
        by_registers = self.registers_per_sm // SM_PARTITIONS // warp_registers * SM_PARTITIONS // warps
        # From Ampere on, the driver reserves 1 KiB of each block's shared memory.
        unit, reserved = (128, 1024) if (self.compute_capability or 0) >= 8 else (256, 0)
        by_shared = self.shared_bytes_per_sm // maximum(ceil_div(shared_bytes + reserved, unit) * unit, 1)
        by_slots = minimum(self.threads_per_sm // self.warp_size // warps, self.blocks_per_sm)
        can_launch = (threads <= self.threads_per_block) & (registers <= self.registers_per_thread)
        return minimum(minimum(by_registers, by_shared), by_slots) * can_launch


def ceil_div(dividend: Numbers, divisor: Numbers) -> Numbers:
    return -(-dividend // divisor)


def minimum(one: Numbers, other: Numbers) -> Numbers:
    """As `numpy.minimum`, which is many times slower on plain numbers."""
    return np.minimum(one, other) if isinstance(one, np.ndarray) or isinstance(other, np.ndarray) else min(one, other)


def maximum(one: Numbers, other: Numbers) -> Numbers:
    """As `numpy.maximum`, which is many times slower on plain numbers."""
    return np.maximum(one, other) if isinstance(one, np.ndarray) or isinstance(other, np.ndarray) else max(one, other)
