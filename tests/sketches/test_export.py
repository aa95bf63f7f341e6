"""Standalone projects, caches written back as Ansor logs, and the explanation of a record."""

import gzip
import json
import os
import re
import shutil
import subprocess

import pytest
from random_points import H100
from support import ROOT, needs

from kernel_tuner_ext.caches import read_document
from kernel_tuner_ext.compiler import generate
from kernel_tuner_ext.compiler.templates.block_reduce import BlockReduceSchedule
from kernel_tuner_ext.compiler.templates.elementwise import ElementwiseSchedule
from kernel_tuner_ext.export.standalone import project_files
from kernel_tuner_ext.outputs import write_outputs
from kernel_tuner_ext.sketches import Sketch, load_sketches
from kernel_tuner_ext.sketches.tuned import TunedCache

CACHE, LOG = ROOT / "caches/conv2d_h100.json.gz", ROOT / "sketches/conv2d.json"


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300, **options)


def run_on_cpu(folder, text, kind, threads, *options, change=lambda source: source, **fields):
    workload = Sketch.from_workload(text).workload
    write_outputs(project_files(folder, workload, generate(kind(workload, threads, **fields))), "kernel")
    shutil.copy(ROOT / "tests/cuda_on_cpu.h", folder / "cuda_runtime.h")
    (folder / "kernel.cu").write_text(change((folder / "kernel.cu").read_text()))
    (folder / "main.cpp").write_text(re.sub(r"(\w+)<<<(.*)>>>", r"launcher(\1, \2)", (folder / "main.cu").read_text()))
    built = run("g++", "-std=c++20", "-pthread", "-I.", "main.cpp", cwd=folder)
    assert built.returncode == 0, built.stderr
    return run(folder / "a.out", *options)


@pytest.mark.slow
@needs("g++")
@pytest.mark.parametrize(
    ("text", "threads"),
    [("pool:max,1,1,9,9,7,7,3", 21), ("pool:avg,1,1,9,9,9,9,4", 70), ("conv2d_bias_relu:1,3,3,2,4,3,3", 32)],
)
def test_the_project_accepts_cuda_that_combines_by_shuffles(tmp_path, text, threads):
    finished = run_on_cpu(tmp_path, text, BlockReduceSchedule, threads, "--check")
    assert (finished.returncode, "right:" in finished.stdout, "time:" in finished.stdout) == (0, True, False)


@pytest.mark.slow
@needs("g++")
def test_the_project_times_a_right_kernel_and_rejects_a_wrong_one(tmp_path):
    arguments = tmp_path, "depthwise_nhwc:[1,2,2,2],[2,3,2,3]", ElementwiseSchedule, 16
    assert float(re.search(r"time: (\S+) ms", run_on_cpu(*arguments).stdout)[1]) > 0
    wrong = run_on_cpu(*arguments, change=lambda source: source.replace("position < 36", "position < 35"))
    assert wrong.returncode == 1
    assert "wrong: element 35 is nan" in wrong.stdout


@pytest.mark.slow
@needs("cmake", "nvcc")
def test_the_project_builds_for_the_detected_or_the_chosen_architecture(kte, tmp_path):
    rows = list(read_document(CACHE).rows.values())
    best = rows.index(min((row for row in rows if "nvml_energy" in row), key=lambda row: row["nvml_energy"]))
    assert "cmake" in kte("export", CACHE, "--objective", "energy", "-o", tmp_path)[1]
    project, stand_in = tmp_path / f"standalone{best}", tmp_path / "nvidia-smi"
    stand_in.write_text("#!/bin/sh\necho 8.6; echo 8.6\n")
    stand_in.chmod(0o755)
    options = {"cwd": project, "env": os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}}
    assert "CUDA architectures: 86\n" in run("cmake", "-B", "build", **options).stdout
    assert run("cmake", "-B", "build", "-DCUDA_ARCH=sm_80", **options).returncode == 0
    built = run("cmake", "--build", "build", "--verbose", **options)
    assert built.returncode == 0, built.stderr
    assert set(re.findall(r"sm_\d+", built.stdout)) == {"sm_80"}
    assert (project / "build/main").is_file()


def test_results_beyond_ansors_shared_memory_are_passed_over(kte, tmp_path):
    status, out, _ = kte("export", CACHE, "--ansor", tmp_path / "log.json")
    records, cache = load_sketches(tmp_path / "log.json").records, read_document(CACHE)
    sketch = Sketch.from_header(cache.header)
    ran = [row for row in cache.rows.values() if "time" in row]
    fitting = sorted(row["time"] for row in ran if sketch.schedule(row).shared_bytes <= 49152)
    assert status == 0
    assert [record.time_ms for record in records] == pytest.approx(fitting)
    assert f"passed over {len(ran) - len(fitting)} " in out


def test_a_sweep_gives_each_schedule_one_record(kte, tmp_path):
    cache = read_document(CACHE)
    header, rows = dict(cache.header), [row for row in cache.rows.values() if "time" in row]
    header["tune_params_keys"] = [*header["tune_params_keys"], "nvml_gr_clock"]
    header["tune_params"] = header["tune_params"] | {"nvml_gr_clock": [900, 901]}
    swept = [row | {"nvml_gr_clock": clock, "time": row["time"] * 900 / clock} for row in rows for clock in (900, 901)]
    keyed = {",".join(str(row[name]) for name in header["tune_params_keys"]): row for row in swept}
    (tmp_path / "sweep.json").write_text(json.dumps(header | {"cache": keyed}))
    assert kte("export", tmp_path / "sweep.json", "--ansor", tmp_path / "log.json", "--best", 3)[0] == 0
    assert len({each.schedule for each in load_sketches(tmp_path / "log.json").records}) == 3


def test_a_tuned_reduction_comes_back_with_both_structures(kte, tmp_path):
    cache, log = tmp_path / "cache.json", tmp_path / "log.json"
    assert kte("tune", "reduction:[40,70],1", "--cache", cache, "--budget", 3, "--backend", "opencl")[0] == 0
    assert kte("export", cache, "--ansor", log)[0] == 0
    rows = sorted(read_document(cache).rows.values(), key=lambda row: row["time"])
    found = [
        (each.schedule.template, each.schedule.threads, each.schedule.unroll) for each in load_sketches(log).records
    ]
    assert found == [
        (row["structure"], row["threads"], row["unroll"])
        for row in rows
        if not row["repeats"] + row["vector"] + row["split_k"]
    ]
    assert len(found) < len(rows)
    assert {structure for structure, *_ in found} == {"serial", "cooperative"}
    assert json.loads(log.read_text().splitlines()[0])["i"][0][1].startswith("opencl ")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("export {cache} --ansor {cache}", "also an input"),
        ("export {log} --ansor {tmp}/new", "not a Kernel Tuner cache"),
        ("export {cache} --ansor {tmp}/new --record 1", "go with -o"),
        ("export {cache} -o {tmp} --best 2", "goes with --ansor"),
        ("export {cache} -o {tmp} --objective joy", "no objective 'joy'"),
        ("export {log} -o {tmp} --objective time", "best row of a cache"),
        ("export {damaged} -o {tmp} --record 0", "row 0: this is not a configuration of conv2d"),
        ("sketch {log} --record 12", "from 0 to 11"),
    ],
)
def test_mistakes_give_status_2_and_change_nothing(kte, tmp_path, arguments, cause):
    cache, document = shutil.copy(CACHE, tmp_path), read_document(CACHE)
    damaged = tmp_path / "damaged.json"
    damaged.write_text(json.dumps({**document.header, "cache": {"1": {"n_vthread": "x", "time": 1.0}}}))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = kte(*arguments.format(cache=cache, log=LOG, damaged=damaged, tmp=tmp_path).split())
    assert (status, cause in errors) == (2, True), errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_record_is_explained(kte):
    status, out, _ = kte("sketch", LOG, "--record", 0)
    assert status == 0
    for fact in (
        "sum over c, r, q of (data[n, c, y + r - 1, x + q - 1] * kernel[f, c, r, q])",
        f"{2 * 128 * 28 * 28 * 64 * 9:,}",
        "392 blocks of 128 threads",
        "for f < 8, y < 7, x < 7:  # blocks",
        "11.9 µs",
    ):
        assert fact in out
    (record,) = json.loads(kte("sketch", LOG, "--record", 0, "--json")[1])["records"]
    assert all(line in out for line in [record["maths"], *record["loop_nest"]])


def test_exporting_other_code_than_was_measured_gives_a_warning(kte, tmp_path):
    cache = ROOT / "caches/conv2d_56_counters_h200.json.gz"
    tuned, text = TunedCache(cache), gzip.decompress(cache.read_bytes()).decode()
    best = tuned.row(tuned.ranked("time")[0])
    for digest, warns in ((tuned.sketch.kernel(best).digest, False), ("0", True)):
        (tmp_path / "cache.json").write_text(text.replace(best["kernel_digest"], digest))
        status, _, errors = kte("export", tmp_path / "cache.json", "-o", tmp_path)
        assert (status, "measured with other code" in errors) == (0, warns)


@pytest.mark.slow
@needs("g++")
@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("reduction:[1048576],0", "k0_i < 1048576", "k0_i < 1048575"),
        ("reduction:[65536],0,bfloat16", "k0_i < 65536", "k0_i < 65535"),
        ("matmul:1,4096,1,float16,scale=0.1,bias,relu6", "k_i = 0", "k_i = 1"),
        ("conv2d:1,3,3,2,500,3,3,bfloat16,residual,gelu", "c_i < 500", "c_i < 499"),
        ("pool:max,1,1,1,64,1,64,1,0,float16,silu", "q_i = 0", "q_i = 1"),
        ("pool:max,1,1,1,65536,1,65536,1,0", "q_i = 0", "q_i = 1"),
        ("pool:max,1,1,1,64,1,64,1,0", "-__uint_as_float(0x7f800000u)", "0.0f"),
        ("pool:max,1,1,2,2,2,2,2,2,float16", "-__uint_as_float(0x7f800000u)", "-1000.0f"),  # windows in the padding
    ],
)
def test_the_project_sees_one_wrong_term_of_many(tmp_path, text, right, wrong):
    arguments = tmp_path, text, ElementwiseSchedule, 1, "--check"
    assert run_on_cpu(*arguments).returncode == 0
    assert run_on_cpu(*arguments, change=lambda source: source.replace(right, wrong)).returncode == 1


@pytest.mark.parametrize(
    "pick", ["fastest", "least-energy", "least-edp", "within --within 12", "power-cap --power-cap 340"]
)
def test_export_writes_the_row_that_pareto_shows(kte, tmp_path, pick):
    shown = json.loads(kte("pareto", CACHE, "--pick", *pick.split())[1])
    assert list(read_document(CACHE).rows)[shown["record"]] == shown["key"]
    assert re.search(rf"^ {shown['record']} +{shown['rule']}", kte("pareto", CACHE, *pick.split()[1:])[1], re.MULTILINE)
    assert kte("export", CACHE, "-o", tmp_path, "--pick", *pick.split())[0] == 0
    assert [path.name for path in tmp_path.glob("*.cu")] == [f"kernel{shown['record']}.cu"]


def test_the_front_s_numbers_are_those_of_record(kte):
    rows, lines = list(read_document(CACHE).rows.values()), kte("pareto", CACHE)[1].splitlines()[3:8]
    assert [f"{1000 * rows[int(line.split()[0])]['time']:.2f}" for line in lines] == [line.split()[1] for line in lines]


def test_a_cache_is_exported_in_the_language_that_it_measured(kte, tmp_path):
    document = read_document(CACHE)
    document.header["fingerprint"]["language"] = "OPENCL"
    (tmp_path / "c.json").write_text(json.dumps({**document.header, "cache": document.rows}))
    for folder, options, suffix in [("a", [], ".cl"), ("b", ["--lang", "cuda"], ".cu")]:
        assert kte("export", tmp_path / "c.json", "-o", tmp_path / folder, *options)[0] == 0
        assert {path.suffix for path in (tmp_path / folder).glob("kernel*")} == {suffix, ".json"}


@pytest.mark.slow
@needs("g++")
def test_the_project_runs_every_launch_of_a_split(tmp_path):
    arguments = tmp_path, "matmul:3,100,8,float16,bias,silu", ElementwiseSchedule, 4
    finished = run_on_cpu(*arguments, vector=8, split_k=3)
    assert (finished.returncode, "matmul_combine on" in finished.stdout, "time:" in finished.stdout) == (0, True, True)


def hopper_kernel(text):
    space = Sketch.from_workload(text).space(H100)
    own = space.parts["wgmma"].params(space.parts["wgmma"].initial_configs[0])
    return own | {"structure": "wgmma", "pack": 1, "split_k": 2, "tma_store": 0}


def test_the_description_has_every_launch_with_its_arguments(kte, tmp_path):
    text = "conv2d:1,7,7,64,60,3,3,tf32,bias"
    sketch, params = Sketch.from_workload(text), hopper_kernel(text)
    header = {"tune_params_keys": list(params), "tune_params": {}, **sketch.problem().header}
    (tmp_path / "c.json").write_text(json.dumps(header | {"cache": {"0": params | {"time": 1.0}}}))
    assert kte("export", tmp_path / "c.json", "-o", tmp_path)[0] == 0
    described = json.loads((tmp_path / "kernel0.json").read_text())
    assert [(x["name"], x["dtype"]) for x in described["arguments"]] == [
        (name, "float32") for name in ("data", "kernel", "bias", "conv2d_nchw")
    ]
    assert [x["bytes"] for x in described["workspaces"]] == [2 * 4 * 64 * 49, 4 * 49 * 60, 4 * 64 * 9 * 60]
    pack, product, combine = described["launches"]
    assert pack["arguments"] == ["data", "workspace.1", "kernel", "workspace.2"]
    assert (
        product["arguments"]
        == combine["arguments"]
        == ["workspace.1", "workspace.2", "bias", "conv2d_nchw", "workspace.0"]
    )
    assert [x["argument"] for x in product["tensor_maps"]] == ["workspace.2", "workspace.1"]
    assert described["architecture"] == "sm_90a"
    status, _, errors = kte("export", tmp_path / "c.json", "-o", tmp_path, "--lang", "opencl")
    assert (status, "only in CUDA" in errors) == (2, True)


@pytest.mark.slow
@needs("cmake", "nvcc")
def test_a_hopper_project_builds(tmp_path):
    sketch = Sketch.from_workload(text := "conv2d:1,7,7,64,60,3,3,float16,bias,gelu")
    write_outputs(project_files(tmp_path, sketch.workload, sketch.kernel(hopper_kernel(text))), "kernel")
    for command in (("-B", "build"), ("--build", "build")):
        finished = run("cmake", *command, cwd=tmp_path)
        assert finished.returncode == 0, finished.stdout + finished.stderr
