"""Every verdict, on the CPU."""

import json
import os
import pickle
from pathlib import Path

import pytest
from eval_cases import REFERENCE, RIGHT, SLOW, WRONG, candidate, problem
from support import StandInNcu, needs, stand_in

import kernel_tuner_ext
from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.workflows.evaluation.evaluator import Evaluator
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions, Source

pytestmark = pytest.mark.slow
pytest.importorskip("torch")


@pytest.fixture(scope="module")
def judge():
    with Evaluator(EvalOptions("cpu", l2="warm", trials=24, timeout=6, memory=1.5, seed=1)) as evaluator:
        yield lambda text, reference=REFERENCE: evaluator.evaluate(Source(reference), Source(text))
        assert [each for each in evaluator._forks.folder.iterdir() if "CACHE" not in each.name] == []


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_candidate_gets_its_reason_and_no_time(judge, name):
    text, verdict, reason = WRONG[name]
    result = judge(text)
    assert (result.verdict, result.correct, result.compiled) == (verdict, False, verdict != "compile error")
    assert reason in result.reason
    assert result.speedup is result.candidate.time is None


def test_slower_faster_and_a_tie(judge):
    slow = REFERENCE.replace("return torch.relu", "__import__('time').sleep(0.004); return torch.relu")
    slower, faster, tie = judge(candidate(SLOW)), judge(candidate(), slow), judge(candidate(SLOW), slow)
    assert [each.verdict for each in (slower, faster, tie)] == ["slower", "faster", "tie"]
    low, high = tie.candidate.time_interval
    assert 3 < low <= tie.candidate.time <= high < 20 and len(tie.candidate.times) == 24
    assert tie.correct and tie.reason is None and tie.candidate.energy is None and tie.candidate.energy_absent


@pytest.mark.parametrize(
    ("forward", "inputs", "new", "is_right"),
    [
        ("x.flatten().softmax(0) / 10", "x", "torch.zeros(4096)", False),  # within KernelBench's 1e-4
        ("(x - x.mean(1, keepdim=True)).mean(1)", "x", "x.sum(1) / 64 - x.mean(1).double().float()", True),  # all noise
        ("x @ x", "(x + x.T) / 2", "x.T @ x", True),  # signed inputs stay symmetric
        ("x.log()", "x", "x.abs().log()", True),  # outside the domain nothing is asked
        ("torch.nn.functional.binary_cross_entropy(x, x)", "x", "torch.nn.BCELoss()(x, x)", True),
        ("torch.nn.functional.dropout(x)", "x", "torch.nn.Dropout()(x)", True),
        ("x.relu_()", "x", "x.clamp_(min=0)", True),
        ("x.max(1)", "x", "(x.amax(1), x.argmax(1))", True),
        ("x.max(1)", "x", "(x.amax(1), x.argmin(1))", False),
        ("x.sum()", "x.bfloat16()", "x.float().sum().bfloat16()", True),
        ("torch.fft.fft(x)", "x", "torch.fft.fft(x).conj()", False),
    ],
)
def test_tolerances_follow_the_problem(judge, forward, inputs, new, is_right):
    result = judge(problem(new, None, "ModelNew"), problem(forward, inputs))
    assert (result.correct, result.verdict == "wrong answer") == (is_right, not is_right), result.reason
    json.dumps(result.as_json(), allow_nan=False)


def test_a_reference_that_fails_is_the_users_mistake(judge):
    for reference, cause in ((REFERENCE.replace("relu", "relux"), "relux"), (candidate(), "get_inputs")):
        with pytest.raises(InputError, match=f"(?s)fails by itself.*{cause}"):
            judge(candidate(), reference)


def test_nothing_that_a_candidate_starts_outlives_it(judge, tmp_path):
    daemon = f"""
        import subprocess
        daemon = subprocess.Popen(["sleep", "99"], start_new_session=True)
        open({str(tmp_path / "pid")!r}, "w").write(str(daemon.pid))"""
    assert judge(candidate(f"open('left', 'w'); {RIGHT}", daemon)).correct
    assert not Path("/proc", (tmp_path / "pid").read_text()).exists()


def test_a_forged_reply_runs_nothing_in_the_judge(judge, tmp_path):
    class Forged:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    top = f"import cloudpickle; cloudpickle.dumps = lambda *_: {pickle.dumps((True, Forged()))!r}"
    assert judge(candidate(RIGHT, top)).verdict == "crash"
    assert not (tmp_path / "made").exists()


TRITON = """
    import triton, triton.language as tl
    @triton.jit
    def scaled(x, w, y, WIDTH: tl.constexpr):
        columns = tl.arange(0, WIDTH)
        places = tl.program_id(0) * 4 * WIDTH + tl.arange(0, 4)[:, None] * WIDTH + columns
        tl.store(y + places, tl.maximum(tl.load(x + places), 0) * tl.load(w + columns))"""
LAUNCH = "y = torch.empty_like(x); scaled[(16,)](x, self.weight, y, 256); return y"


def test_triton_is_interpreted_without_a_gpu(judge):
    pytest.importorskip("triton")
    assert judge(candidate(LAUNCH, TRITON)).verdict == "slower"


def test_triton_is_compiled_ahead_without_a_gpu(tmp_path):
    pytest.importorskip("triton")
    from kernel_tuner_ext.workflows.evaluation import evaluator, forks

    tuned = TRITON.replace(
        "@triton.jit", "@triton.autotune([triton.Config({}, n) for n in (1, 2)], [])\n    @triton.jit"
    )
    server = forks.ForkServer([], {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path / "cache")})
    with server.fork(lambda: evaluator._make("building", "Builder"), tmp_path, {}, 1e10) as fork:
        assert fork.call("build", Source(REFERENCE), Source(candidate(LAUNCH, tuned)), (9, 0), None, timeout=200) == {}
    server.close()
    assert len(list(tmp_path.glob("cache/*/scaled.cubin"))) == 2 and not server.folder.exists()


@needs("g++")
def test_an_extension_that_does_not_build_gives_the_compilers_lines():
    top = """
        from torch.utils.cpp_extension import load_inline
        load_inline("broken", ["int f() { return missing; }"], no_implicit_headers=True)"""
    result = kernel_tuner_ext.evaluate(REFERENCE, candidate(RIGHT, top), device="cpu")
    assert (result.verdict, result.compiled) == ("compile error", False)
    assert "missing" in result.reason.splitlines()[1] and "was not declared" in result.reason


def test_energy_and_counters_with_a_cold_cache(tmp_path, monkeypatch):
    ncu = StandInNcu(tmp_path, monkeypatch)
    monkeypatch.setenv("ENABLE_DEVICE_METRICS", "true")
    monkeypatch.setenv("NCU_KERNEL_FILTER", "mine")
    launch = """
        if "UNDER_NCU" in os.environ:
            for name in ("mine", "other"):
                driver.library().cuLaunchKernel(name, 4, 1, 1, 32, 1, 1, 7)
        """
    # A call that is short beside emptying the cache rightly gets no energy.
    text = candidate(f"{launch}time.sleep(0.03); {SLOW}", "from kernel_tuner_ext.backends import driver")
    result = kernel_tuner_ext.evaluate(REFERENCE, text, device="cpu", hardware=stand_in(tmp_path))
    assert result.candidate.energy, result.reason or result.candidate.energy_absent
    low, high = result.candidate.energy_interval
    assert result.emulated and 0 < low < result.candidate.energy < high
    counters = result.candidate.counters
    assert (len(counters["device_metrics"]), counters["time_ms"], counters["diagnosis"]["bound"]) == (
        6,
        0.007,
        "latency",
    )
    assert "kernel" in result.reference.counters_absent.lower()
    assert {(each["cache_control"], each["clock_control"]) for each in ncu.batches} == {("all", "none")}
