"""The backend of `torch.compile` on the CPU. Most tests leave Inductor out, as its C++ takes seconds for each graph."""

import subprocess
import sys
import textwrap

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import kernel_tuner_ext as kte  # noqa: E402
from kernel_tuner_ext.compiler.evaluate import evaluate  # noqa: E402
from kernel_tuner_ext.errors import InputError, KteWarning  # noqa: E402
from kernel_tuner_ext.sketches import Sketch  # noqa: E402
from kernel_tuner_ext.sketches.network.aten import find_sites  # noqa: E402
from kernel_tuner_ext.workflows.torch_compile import rewriting, tracing  # noqa: E402
from kernel_tuner_ext.workflows.torch_compile.compiling import Compilation  # noqa: E402

OURS = {"budget": 1, "keep_pytorch": False, "quiet": True}


def normed(module):
    """With statistics that matter, in evaluation mode."""
    for each in module.modules():
        if isinstance(each, nn.modules.batchnorm._BatchNorm):
            for tensor in (each.running_mean, each.running_var, *each.parameters()):
                tensor.data.uniform_(0.5, 1.5)
    return module.eval()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.main = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8))
        self.head = nn.Linear(8 * 4 * 3, 5)

    def forward(self, x):
        y = self.main(x)
        y += x[:, :1, ::2, ::2].repeat(1, 8, 1, 1)
        y.relu_()
        return y, self.head(y.view(len(x), -1))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.up, self.down = nn.Linear(8, 8), nn.Linear(8, 16), nn.Linear(16, 8, bias=False)

    def forward(self, x):
        x = (self.query(x) @ x.mT / 2).softmax(-1) @ x
        return nn.functional.dropout(self.down(nn.functional.gelu(self.up(x))), training=False) + x


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.one, self.other = nn.Conv1d(4, 4, 1), nn.Conv1d(4, 4, 3, padding=2, dilation=2)

    def forward(self, x):
        shared = self.one(x)
        return (self.other(shared.relu()) + self.one(shared)).relu(), shared.flatten()


class Reciprocal(nn.Linear):
    def forward(self, x):
        return torch.div(2.0, x.abs() @ self.weight.abs().T)


IMAGE = (2, 3, 7, 6)
CASES = {
    "residual": (Block, IMAGE, ["norm residual relu", ""]),
    "attention": (Attention, (2, 5, 8), ["", "scale", "", "gelu", "residual"]),
    "a result with two users": (Branches, (2, 4, 9), ["", "residual relu", ""]),
    "depthwise and groups": (
        lambda: nn.Sequential(
            *(nn.Conv2d(3, 3, 3, groups=3), nn.BatchNorm2d(3, affine=False), nn.ReLU6()),
            *(nn.Conv2d(3, 6, (2, 1), groups=3), nn.BatchNorm2d(6, eps=0.1), nn.SiLU(), nn.Hardtanh()),
            *(nn.ConvTranspose2d(6, 2, 2), nn.Conv2d(2, 2, 2, padding="same"), nn.GELU("tanh")),
        ),
        IMAGE,
        ["norm relu6", "norm silu", ""],
    ),
    "a number over a result": (lambda: Reciprocal(4, 2), (3, 4), [""]),
    "volumes": (lambda: nn.Sequential(nn.Conv3d(2, 4, 2), nn.BatchNorm3d(4)), (1, 2, 3, 4, 5), ["norm"]),
    "a norm over rows": (lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), (2, 4, 4), [""]),
    "a norm over columns": (lambda: nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6)), (3, 4), ["norm"]),
}


class Evaluated:
    """A layer's maths in NumPy, in the place of its kernel."""

    def __init__(self, task):
        self.name, self.workload, self.arguments = task.title, task.workload, Sketch(task).interface.arguments
        self.kernel, self.digest = self, ""

    def __call__(self, *tensors):
        assert all(each.is_contiguous() for each in tensors)
        return torch.tensor(evaluate(self.workload, [each.numpy() for each in tensors])).float()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", CASES)
def test_the_rewritten_graph_computes_the_same_in_the_same_layout(name):
    build, shape, epilogues = CASES[name]
    torch.manual_seed(0)
    model, x = normed(build()), torch.randn(shape)
    state = model.state_dict()
    inputs = [x, *state.values()]

    def forward(x, *weights):
        return torch.func.functional_call(model, dict(zip(state, weights, strict=True)), x)

    graph = tracing.trace(torch.func.functionalize(forward), inputs)
    sites, _ = find_sites(graph.graph, (False, False))
    assert [" ".join(step.kind for step in site.steps if step.kind != "view") for site in sites] == epilogues
    ours = rewriting.rewritten(graph, inputs, [(site, Evaluated(site.task)) for site in sites])
    assert ours.code.count("kte.layer") == len(sites) and "addmm" not in ours.code
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), model(x), check_stride=True)


@torch.no_grad()
def test_pooling_in_channels_last_is_not_taken_for_a_change_of_state():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    x = torch.randn(IMAGE).to(memory_format=torch.channels_last)

    def backend(graph, inputs):
        traced = tracing.inference_graph(graph, inputs)
        (site,), _ = find_sites(traced.graph, (False, False))
        return rewriting.rewritten(traced, inputs, [(site, Evaluated(site.task))])

    torch.testing.assert_close(torch.compile(model, backend=backend)(x), model(x))


@pytest.mark.parametrize(
    ("flags", "dtypes"), [((False, True), ["tf32", "float32"]), ((True, False), ["float32", "tf32"])]
)
def test_tf32_is_used_where_pytorch_may(flags, dtypes):
    graph = tracing.trace(
        lambda x, w: torch.conv2d(x, w)[0, 0] @ x[0, 0], [torch.ones(1, 1, 2, 2), torch.ones(1, 1, 1, 1)]
    )
    assert [site.task.workload.dtype for site in find_sites(graph.graph, flags)[0]] == dtypes


@pytest.fixture
def compiled(monkeypatch):
    """Compiles with the graph itself in Inductor's place."""
    monkeypatch.setattr("torch._inductor.compile", lambda graph, inputs, options: graph)
    monkeypatch.setattr("kernel_tuner_ext.workflows.torch_compile.backend.compile_fx", lambda graph, *_, **__: graph)
    torch.compiler.reset()
    torch.manual_seed(0)
    kte.backend.reports.clear()
    return lambda model, dynamic=None, **options: torch.compile(
        model, backend="kte", dynamic=dynamic, options=OURS | options
    )


@pytest.mark.slow
@torch.inference_mode()
def test_a_model_follows_its_weights_and_other_models_keep_theirs(compiled):
    with torch.inference_mode(False):
        model, other, x = normed(Block()), normed(Block()), torch.randn(IMAGE)
    fast = compiled(model)
    torch.testing.assert_close(fast(x), model(x))
    (report,) = kte.backend.reports
    assert (report.fallback, [each.is_used for each in report.layers]) == (None, [True, True])
    assert all(each.time > 0 and each.energy_absent for each in (report.eager, report.inductor, report.tuned))
    model.main[1].running_var.data.mul_(4)
    model.main[0].weight.data.neg_()
    torch.testing.assert_close(fast(x), model(x))
    torch.testing.assert_close(compiled(other)(x), other(x))
    x[0, 0, 0, 0] = torch.nan
    torch.testing.assert_close(fast(x), model(x), equal_nan=True)


@pytest.mark.slow
@torch.no_grad()
def test_autocast_decides_the_type(compiled):
    model, x = nn.Sequential(nn.Linear(8, 8), nn.ReLU()), torch.randn(4, 8)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(compiled(model)(x), model(x), atol=0.02, rtol=0.02)
    assert [(each.is_used, "bfloat16" in each.title) for each in kte.backend.reports[0].layers] == [(True, True)]


@pytest.mark.slow
@torch.no_grad()
def test_pytorch_keeps_a_layer_where_it_is_better_and_all_if_the_result_is_wrong(compiled, monkeypatch):
    model, x = nn.Linear(8, 8), torch.randn(4, 8)
    torch.testing.assert_close(compiled(model, keep_pytorch=True)(x), model(x))
    ((layer,),) = (each.layers for each in kte.backend.reports)
    assert layer.is_used == (layer.tuned < layer.pytorch)
    monkeypatch.setattr(
        rewriting._Rewriter, "_layer", lambda *given, real=rewriting._Rewriter._layer: real(*given) * 1.001
    )
    with pytest.warns(KteWarning, match="0.001 of its norm from eager"):
        torch.testing.assert_close(compiled(model)(x), model(x))


@pytest.mark.slow
@torch.no_grad()
def test_a_result_may_be_about_as_far_from_eager_as_inductors_own(compiled, monkeypatch):
    model, x, real = nn.Linear(8, 8), torch.randn(4, 8), Compilation._compiled

    def amplifying(self, kernels=()):
        function, factor = real(self, kernels), 1.002 if kernels else 1.001
        return lambda *given: [each * factor for each in function(*given)]

    monkeypatch.setattr(Compilation, "_compiled", amplifying)
    torch.testing.assert_close(compiled(model)(x), 1.002 * model(x))


class Counting(nn.Linear):
    def forward(self, x):
        x += 1
        return super().forward(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "options", "reason"),
    [
        (lambda: nn.Linear(4, 4), {"grad": True}, "gradients"),
        (lambda: nn.Linear(4, 4), {"dynamic": True}, "dynamic"),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), {}, "training|state|traced"),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.Dropout()), {}, "random"),
        (lambda: Counting(4, 4), {}, "changes its inputs"),
        (lambda: nn.Softmax(1), {}, "no layer"),
    ],
)
def test_what_is_not_static_inference_is_left_to_pytorch_and_run_once(compiled, build, options, reason):
    results = []
    for wrap in (lambda model: model, lambda model: compiled(model, options.get("dynamic"))):
        torch.manual_seed(1)
        model, x = build(), torch.randn(3, 4)
        with torch.set_grad_enabled(options.get("grad", False)):
            results.append((wrap(model)(x), x, model.state_dict()))
    torch.testing.assert_close(*results)
    assert results[1][0].requires_grad == ("grad" in options)
    assert any(word in kte.backend.reports[0].fallback for word in reason.split("|"))


@pytest.mark.parametrize("options", [{"time_limit": 0}, {"objective": "power"}, {"timelimit": 3}, {"budget": 1.5}])
def test_wrong_options_are_named(options):
    with pytest.raises(InputError, match=next(iter(options))):
        kte.backend(None, [], options=options)


@pytest.mark.slow
def test_with_inductor_a_second_process_tunes_nothing(tmp_path):
    (tmp_path / "run.py").write_text(
        textwrap.dedent("""
            import sys, torch
            from torch import nn
            torch._inductor.config.freezing = sys.argv[1] == "frozen"
            layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(160, 4), nn.Tanh()
            model, x = nn.Sequential(*layers).eval(), torch.randn(2, 3, 7, 6)
            model[1].running_var.uniform_(0.5, 2)
            with torch.no_grad():
                fast = torch.compile(model, backend="kte", options={"budget": 1, "keep_pytorch": False})
                torch.testing.assert_close(fast(x), model(x))
                torch.testing.assert_close(fast(-x), model(-x))
            from kernel_tuner_ext import backend
            print([(each.fallback, each.is_stored) for each in backend.reports], "kernel_tuner" in sys.modules)
        """).replace("import sys, torch", "import sys, torch._inductor.config")
    )
    runs = [
        subprocess.run([sys.executable, tmp_path / "run.py", mode], capture_output=True, text=True, check=False)
        for mode in ("plain", "plain", "frozen")
    ]
    expected = ["[(None, False)] True\n", "[(None, True)] False\n", "[(None, False)] True\n"]
    assert [each.stdout for each in runs] == expected, [each.stderr for each in runs]
    assert "run 2 of 2 layers" in runs[0].stderr and "Eager PyTorch:" in runs[0].stderr
