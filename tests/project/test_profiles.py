import codecs

import pytest
from support import cell

from rlxbench.backends.devices import resolve_devices
from rlxbench.core.errors import UsageError
from rlxbench.patterns.built_in import BUILT_IN, PATTERNS
from rlxbench.project.settings.choice import Choice
from rlxbench.project.settings.precedence import settings_for
from rlxbench.project.settings.profile_file import load_profile
from rlxbench.project.settings.rigs import Rig

SAMPLE = """# Ünïcode in a comment
version = 1
patterns = ["bert_layer"]
devices = ["torch"]
require = ["torch-cpu"]
sizes = ["tiny", "small"]
[budget]
max_seconds = 2
[[exclude]]
devices = ["cpu"]
sizes = ["small"]
"""


def load(folder, data):
    (folder / "mine.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_profile("mine.toml", folder, BUILT_IN)


@pytest.mark.parametrize("name", ["quick", "cpu", "cuda", "rocm", "apple", "tpu"])
def test_a_built_in_profile_has_cells_for_what_it_requires(name, tmp_path):
    profile = load_profile(name.upper(), tmp_path, BUILT_IN)
    assert {cell.pattern for cell in profile.cells()} == PATTERNS.keys()
    assert profile.required <= {cell.device for cell in profile.cells()}


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        codecs.BOM_UTF16_BE + SAMPLE.encode("utf-16-be"),
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.upper(),
        SAMPLE.replace("bert_layer", " bert-layer").replace("max_seconds", "max-seconds"),
        SAMPLE.replace('["torch"]', '"torch"').replace("version = 1", ""),
        SAMPLE.replace("[[exclude]]", "[exclude]"),
    ],
    ids=["bom", "utf-16", "big-endian", "crlf", "cr", "upper-case", "dashes", "bare", "lone-table"],
)
def test_files_as_people_save_them_read_the_same(tmp_path, saved):
    expected = load(tmp_path, SAMPLE)
    assert (len(expected.cells()), expected.budget.max_seconds) == (35, 2)
    assert load(tmp_path, saved) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("patterns", "paterns", "at paterns: Unknown key 'paterns'. Did you mean 'patterns'?"),
        ("max_seconds", "max_second", "at budget.max_second: Unknown key 'max_second'. Did you mean 'max_seconds'?"),
        ('"torch"', '"troch"', "at devices: Unknown device 'troch'. Did you mean 'torch'?"),
        ('"cpu"', '"cpuu"', "at exclude.devices (entry 1): Unknown device 'cpuu'. Did you mean 'cpu'?"),
        ("[[exclude]]", "[[exclude]]\nsizes = 'tiny'\n[[exclude]]\n[[exclude]]", "at exclude (entry 2): An exclusion"),
        ("torch-cpu", "jax-cpu", "at require: jax-cpu is required, but is not among"),
        ("= 2", '= "2"', "at budget.max_seconds: The value must be a finite number, 0 or more, not '2'."),
        ("= 2", "= nan", "at budget.max_seconds: The value must be a finite number"),
        ("= 2", "= inf", "at budget.max_seconds: The value must be a finite number"),
        ("= 2", "= true", "at budget.max_seconds: The value must be a finite number"),
        ("= 2", "= 2\nMax-Seconds = 3", "at budget.Max-Seconds: The key 'max_seconds' is given twice."),
        ("= 2", "= 2\nmin_seconds = 3", "at budget.min_seconds: The value is above max_seconds, which is 2."),
        ("= 2", "= 2\ntimeout = 0", "at budget.timeout: The value must be a finite number above 0"),
        ("= 2", "= ", "line 8"),
        ("[budget]\nmax_seconds", "budget", "at budget: The value must be a table, not 2."),
        ('["bert_layer"]', "[]", "at patterns: The value must be a list of at least one name"),
        ("version = 1", "when_unfit = 'wran'", "at when_unfit: Unknown value 'wran'. Did you mean 'warn'?"),
        ("version = 1", "future = true\nversion = 2", "at version: Version 2 is newer"),
        ("[budget]", '[pattern.fft]\nvariants = "relu"\n[budget]', "at pattern.fft: fft has no cell"),
        ("[budget]", "[pattern.ffft]\n[budget]", "at pattern.ffft: Unknown key 'ffft'. Did you mean 'fft'?"),
        ("version = 1", 'extends = "mine.toml"', "extends itself"),
        ("version = 1", 'extends = "qiuck"', "Did you mean 'quick'?"),
    ],
)
def test_a_slip_is_named_with_its_file_and_key(tmp_path, old, new, message):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, SAMPLE.replace(old, new))
    assert str(caught.value).startswith(str(tmp_path / "mine.toml"))
    assert message in str(caught.value)


def test_a_profile_extends_another(tmp_path):
    profile = load(tmp_path, 'extends = "cpu"\ndevices = "mlx-cpu"')
    assert profile.required == set()
    assert {(cell.device, cell.size) for cell in profile.cells() if cell.pattern == "matmul"} == {
        ("mlx-cpu", "tiny"),
        ("mlx-cpu", "small"),
    }


def test_options_lift_an_exclusion_only_by_naming_all_of_it(tmp_path):
    profile, hopeless = load(tmp_path, SAMPLE), cell("torch-cpu", size="small", pattern="bert_layer")
    assert hopeless not in profile.overridden_by(Choice(sizes=("small",))).cells()
    assert hopeless in profile.overridden_by(Choice(sizes=("small",), devices=("torch-cpu",))).cells()


def test_metal_means_both_apple_devices():
    assert resolve_devices("Metal") == ["torch-mps", "mlx-metal"]


def test_the_option_beats_the_variable_which_beats_the_rig(tmp_path, monkeypatch):
    (tmp_path / "rigs.toml").write_text('[rigs.Box]\nprofile = "cuda"\nthreads = 3\npython.jax = "env/python"')
    rig, profile = settings_for("box", tmp_path, BUILT_IN)
    assert (rig.threads, rig.python) == (3, {"jax": str(tmp_path / "env/python")})
    assert settings_for("other", tmp_path, BUILT_IN)[0] == Rig("other")
    assert profile.name == "cuda"
    monkeypatch.setenv("RLXBENCH_PROFILE", "cpu")
    assert settings_for("box", tmp_path, BUILT_IN)[1].name == "cpu"
    assert settings_for("box", tmp_path, BUILT_IN, "tpu")[1].name == "tpu"


def test_a_profiles_wgpu_adapter_goes_before_the_rigs(tmp_path):
    (tmp_path / "rigs.toml").write_text('[rigs.box]\nwgpu_adapter = "intel"')
    (tmp_path / "mine.toml").write_text('wgpu_adapter = "nvidia"')
    assert settings_for("box", tmp_path, BUILT_IN)[0].wgpu_adapter == "intel"
    assert settings_for("box", tmp_path, BUILT_IN, str(tmp_path / "mine.toml"))[0].wgpu_adapter == "nvidia"


def test_a_slip_in_another_rigs_entry_shows_here(tmp_path):
    (tmp_path / "rigs.toml").write_text("[rigs.mac]\nthread = 3")
    with pytest.raises(UsageError, match=r"at rigs\.mac\.thread: Unknown key 'thread'\. Did you mean 'threads'"):
        settings_for("box", tmp_path, BUILT_IN)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("threads = 0", "at rigs.box.threads: The value must be a whole number, 1 or more, not 0."),
        ("python.jaxx = 'python'", "at rigs.box.python.jaxx: Unknown key 'jaxx'. Did you mean 'jax'?"),
    ],
)
def test_a_slip_in_rigs_toml_is_blamed_on_the_rig_that_has_it(tmp_path, line, message):
    (tmp_path / "rigs.toml").write_text(f"[rigs.mac]\nthreads = 4\n\n[rigs.box]\n{line}")
    with pytest.raises(UsageError) as caught:
        settings_for("mac", tmp_path, BUILT_IN)
    assert str(caught.value).startswith(f"{tmp_path / 'rigs.toml'}, {message}")


def chosen(folder, axis, pattern, profile="cpu", **asked):
    cells = settings_for("box", folder, BUILT_IN, profile, Choice(**asked))[1].cells()
    return {getattr(cell, axis) for cell in cells if cell.pattern == pattern}


def test_a_patterns_own_table_goes_before_the_profiles_axes_and_options_before_both(tmp_path):
    assert chosen(tmp_path, "variant", "unary", "quick") == {"relu", "gelu"}
    assert len(chosen(tmp_path, "variant", "unary", "quick", patterns=("unary",))) == 17
    assert len(chosen(tmp_path, "size", "fft", "quick")) == 4
    assert chosen(tmp_path, "size", "fft", "quick", sizes=("medium",)) == {"b64-n1024"}
    assert len(chosen(tmp_path, "size", "fft", "quick", sizes=("all",))) == 30


@pytest.mark.parametrize(
    ("flag", "pattern", "variant", "other"),
    [
        ("RLX_BENCH_DISPATCH_ONLY", "fft", "dispatch", "readback"),
        ("RLX_FK_BATCH_SINGLE_KERNEL", "batch_region", "single", "primitives"),
    ],
)
def test_a_flag_chooses_a_variant_unless_an_option_does(tmp_path, monkeypatch, flag, pattern, variant, other):
    monkeypatch.setenv(flag, " No")
    assert {variant, other} <= chosen(tmp_path, "variant", pattern)
    monkeypatch.setenv(flag, "1")
    assert chosen(tmp_path, "variant", pattern, patterns=(pattern,)) == {variant}
    assert chosen(tmp_path, "variant", pattern, variants=(other,)) == {other}


def test_a_flag_chooses_the_mlx_device(tmp_path, monkeypatch):
    for value, devices in (("CPU", {"mlx-cpu"}), ("gpu", {"mlx-metal", "mlx-cuda"})):
        monkeypatch.setenv("RLX_MLX_DEVICE", value)
        assert chosen(tmp_path, "device", "fft", devices=("mlx",)) == devices
        assert chosen(tmp_path, "device", "fft", devices=("mlx",), sizes=("8x8",)) == devices
    monkeypatch.setenv("RLX_MLX_DEVICE", "npu")
    with pytest.raises(UsageError, match="RLX_MLX_DEVICE"):
        settings_for("box", tmp_path, BUILT_IN)
