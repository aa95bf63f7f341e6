"""Folders of pairs, and the command."""

import csv
import json
from pathlib import Path

import pytest
from eval_cases import REFERENCE, SLOW, WRONG, candidate

from kernel_tuner_ext.errors import InputError
from kernel_tuner_ext.workflows.evaluation.pairs import find_pairs
from kernel_tuner_ext.workflows.evaluation.result import EvalOptions, Evaluation
from kernel_tuner_ext.workflows.evaluation.speedup import conclude

pytestmark = pytest.mark.usefixtures("in_tmp_path")
FAST = "--device", "cpu", "--l2", "warm", "--trials", 8


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    ("pairs", "folders"),
    [
        ({"relu_new.py": "relu.py", "relu_6_v2.py": "relu_6.py"}, ["."]),
        ({"a/candidate.py": "a/reference.py", "b/fast.py": "b/ref.py"}, ["."]),
        ({"candidates/a.py": "references/a.py", "candidates/b_1.py": "references/b.py"}, ["."]),
        ({"new/a.py": "old/a.py", "new/b.py": "old/b.py"}, ["old", "new"]),
        ({"new/x.py": "a.py", "new/y.py": "a.py"}, ["a.py", "new"]),
        (
            {
                "run/level_2_problem_1_sample_0_kernel.py": "kb/level2/1_B.py",
                "run/level_1_problem_1_sample_3_kernel.py": "kb/level1/1_A.py",
            },
            ["kb", "run"],
        ),
    ],
)
def test_each_candidate_finds_its_reference(pairs, folders):
    write(dict.fromkeys(pairs, candidate()) | dict.fromkeys(pairs.values(), REFERENCE) | {"helpers.py": ""})
    assert {str(each.candidate): str(each.reference) for each in find_pairs(*folders)} == pairs


def test_a_candidate_without_one_reference_is_named():
    write({"a.py": REFERENCE, "b.py": REFERENCE, "c_new.py": candidate()})
    with pytest.raises(InputError, match=r"c_new\.py fits no reference"):
        find_pairs(".")
    write({"c.py": REFERENCE, "c_ref.py": REFERENCE})
    with pytest.raises(InputError, match=r"fits c\.py and c_ref\.py"):
        find_pairs(".")


@pytest.mark.parametrize(
    ("factors", "verdict"),
    [([0.99] * 8, "tie"), ([0.95] * 8, "faster"), ([0.5, 1.3] * 4, "tie"), ([1.1, 1.12] * 4, "slower")],
)
def test_a_speedup_inside_the_noise_is_a_tie(factors, verdict):
    drift = [[1 + n / 10] for n in range(8)]  # it is the same for both, and so no noise
    conclude(result := Evaluation(), drift, [[ms * f] for (ms,), f in zip(drift, factors, strict=True)], is_cpu=False)
    assert result.verdict == verdict


@pytest.mark.slow
def test_the_command_gives_json_and_a_status(kte):
    pytest.importorskip("torch")
    write({"ref.py": REFERENCE, "helper.py": "", "wrong.py": WRONG["positive only"][0]})
    Path("new.py").write_bytes(
        candidate(SLOW, "import helper; print('noise')").replace("\n", "\r\n").encode("utf-8-sig")
    )
    status, text, _ = kte("eval", "ref.py", "new.py", "--json", *FAST)
    found = json.loads(text)
    assert (status, found["compiled"], found["correct"], found["reason"]) == (0, True, True, None)
    assert found["speedup"] == found["reference"]["time"] / found["candidate"]["time"] < 1
    status, text, _ = kte("eval", "ref.py", "wrong.py", *FAST)
    assert (status, text.startswith("Wrong answer. On inputs of both signs")) == (1, True)
    assert not Path("__pycache__").exists()
    for words, message in (
        (["ref.py"], "no folder"),
        (["ref.py", "gone.py"], "no such file"),
        (["ref.py", "new.py", "--atol", "nan"], "atol"),
    ):
        status, _, errors = kte("eval", *words)
        assert (status, message in errors) == (2, True)


@pytest.mark.slow
def test_a_batch_is_resumed_and_reported(kte):
    pytest.importorskip("torch")
    slow = REFERENCE.replace("return torch.relu", "__import__('time').sleep(0.004); return torch.relu")
    write(
        {
            "p/a.py": slow,
            "p/a_new.py": candidate(),
            "p/a_<b>.py": WRONG["a fault"][0],
            "p/=c.py": "get_inputs = 1",
            "p/=c_new.py": candidate(),
        }
    )
    status, text, errors = kte("eval", "p", "-o", "out", *FAST)
    assert (status, errors.count(".py: ")) == (1, 3)
    assert "Of 2 candidates, 100% compile, 50% are right, and 50% are right and faster." in text
    rows = list(csv.DictReader(Path("out/results.csv").read_text().splitlines(keepends=True)))
    assert [(row["name"], row["verdict"]) for row in rows] == [
        ("'=c_new.py", "bad reference"),
        ("a_<b>.py", "crash"),
        ("a_new.py", "faster"),
    ]
    assert "a_&lt;b&gt;.py: crash" in Path("out/report.html").read_text()

    write({"p/a_<b>.py": candidate()})
    _, text, errors = kte("eval", "p", "-o", "out", "--json", *FAST)
    assert ("a_new.py" in errors, "a_<b>.py: faster" in errors) == (False, True)
    assert json.loads(text)["results"][2]["speedup"] == float(rows[2]["speedup"])


def test_a_candidate_for_another_problem_is_not_judged_against_the_only_reference():
    write({"level1/19_ReLU.py": REFERENCE, "run/level_1_problem_20_sample_0_kernel.py": candidate()})
    with pytest.raises(InputError, match="fits no reference"):
        find_pairs("level1", "run")


@pytest.mark.parametrize("options", [{"timeout": None}, {"trials": 1e2}, {"atol": "0"}])
def test_an_option_of_the_wrong_type_is_named(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} is"):
        EvalOptions(**options)
