"""What import-linter cannot check."""

import graphlib
import subprocess
import sys

import grimp


def test_the_runtime_imports_neither_pandas_nor_kernel_tuner():
    code = """if True:
        import importlib, pkgutil, sys
        from kernel_tuner_ext import runtime
        for module in pkgutil.walk_packages(runtime.__path__, "kernel_tuner_ext.runtime."):
            importlib.import_module(module.name)
        print(*sys.modules)
    """
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "kernel_tuner_ext.runtime.winners" in modules
    assert modules & {"pandas", "kernel_tuner"} == set()


def test_a_run_starts_without_the_slow_imports_that_it_may_not_need():
    code = "import sys, kernel_tuner_ext.sketches, kernel_tuner_ext.tuning.worker; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert modules & {"ml_dtypes", "pandas"} == set()


def test_no_module_imports_from_a_package_that_imports_it():
    graph = grimp.build_graph("kernel_tuner_ext", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports) > 100  # a cycle raises
