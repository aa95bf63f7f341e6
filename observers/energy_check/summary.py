"""The figures of an energy check."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def summarise(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Errors as fractions of the reference. A kernel throttles if it did so in its reference."""
    energy = np.array([row.get("nvml_energy", np.inf) - row["reference_joules"] for row in rows])
    errors = np.abs(energy) / [row["reference_joules"] for row in rows]
    calm = [row["cost_s"] for row in rows if not row["reference_throttles"]]
    figures = {
        "kernels": len(rows),
        "throttling": len(rows) - len(calm),
        "median_error": float(np.median(errors)),
        "p95_error": float(np.percentile(errors, 95)),
        "worst_error": float(errors.max()),
        "worst_time_error": max(abs(row["time"] / row["reference_ms"] - 1) for row in rows),
    }
    if calm and not rows[0].get("confirmed"):
        figures["mean_cost_s"] = float(np.mean(calm))
    if any("nvml_energy_uncertainty" in row for row in rows):
        figures["covered"] = float(np.mean(np.abs(energy) <= [row.get("nvml_energy_uncertainty", 0) for row in rows]))
    return figures


def progress_line(row: Mapping[str, Any]) -> str:
    """One kernel's figures. They are shown at once, so that an interrupted check leaves them."""
    energy, stated = row.get("nvml_energy", np.nan), row.get("nvml_energy_uncertainty", np.nan)
    return (
        f"{row['kernel']:16} {row['reference_ms']:7.4f} ms, {row['reference_watts']:3.0f} W: "
        f"error {energy / row['reference_joules'] - 1:+6.1%}, stated ±{stated / energy:.1%}, "
        f"in {row['cost_s']:.3f} s{', throttles' if row['reference_throttles'] else ''}"
    )


def describe(result: Mapping[str, Any]) -> str:
    """The figures of each way of measuring."""
    lines = [result["device"]]
    for name in ("ours", "confirmed", "stock"):
        if result.get(name):
            figures = summarise(result[name]).items()
            shown = (
                f"{key} {value:.1%}" if "error" in key or key == "covered" else f"{key} {value:.3g}"
                for key, value in figures
            )
            lines.append(f"{name}: {', '.join(shown)}")
    return "\n".join(lines)
