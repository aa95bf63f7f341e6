"""Which use some training data is for, and the module with that use's `train`, `predict` and `evaluate`."""

from types import ModuleType

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.models.across_clocks import jobs as across_clocks
from kernel_tuner_ext.models.across_gpus import jobs as across_gpus
from kernel_tuner_ext.models.across_gpus.measurements import holds_measurements
from kernel_tuner_ext.models.gemm import jobs as gemm
from kernel_tuner_ext.models.gemm.products import holds_products
from kernel_tuner_ext.models.training_data import TrainingData
from kernel_tuner_ext.models.within_space import jobs as within_space

JOBS: dict[str, ModuleType] = {"gpus": across_gpus, "space": within_space, "clocks": across_clocks, "gemm": gemm}


def use_of(data: TrainingData) -> str:
    """The one that was asked for, or else the one that the files are for: "space" for caches."""
    if data.use == "gemm" or (data.use is None and any(map(holds_products, data.sources))):
        use = found = "gemm"
    else:
        found = "gpus" if any(map(holds_measurements, data.sources)) else "space"
        use = data.use or found
    if (use == "gpus") != (found == "gpus"):
        needed = "CSV files with the columns gpu_device_name and mean_ms" if use == "gpus" else "caches"
        raise InputError(f"--use {use} learns from {needed}. Give those, or leave the option out.")
    if data.features and use != "space":
        raise InputError("Only a model within a space takes --feature. Leave it out.")
    if use == "gpus" and set(data.objectives or ()) - {"time"}:
        raise InputError("Across GPUs, models predict only time. Leave out --objective.")
    return use
