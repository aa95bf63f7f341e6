"""Results out of this package: kernels as source files and standalone projects, and caches as TVM's records."""

from kernel_tuner_ext.workflows.export.ansor import export_log
from kernel_tuner_ext.workflows.export.kernels import Exported, export_kernels

__all__ = ["Exported", "export_kernels", "export_log"]
