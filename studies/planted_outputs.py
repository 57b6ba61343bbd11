"""Plant faults and harmless rewrites in a decoder of 32 layers, and see which the gate says have changed its output.

    python -m studies.planted_outputs FOLDER torch-cpu

Beside each verdict stands the truth, from a plain script: how far the plant moves the output under that policy, and how
far rounding alone has moved it. Both are relative to the unchanged model in float64.
"""

import json
import runpy
from pathlib import Path

import torch

from studies.common import absolute, commit_all, git, init_repository, parser_for, run_module

MODEL = (Path(__file__).with_name("users_code") / "decoder.py").read_text()
SUITE = """
import rlxbench

class Deep(rlxbench.Model):
    backend = "torch"
    sizes = {"small": (32,)}
    length: int

    def inputs(self, draw):
        return {"x": draw.activation(1, self.length, 256)}

    def build(self):
        import decoder
        return decoder.Decoder()

class DeepSuite(rlxbench.PatternSuite, pattern=Deep): ...
"""
_PRODUCT = "return x @ w.T"
_ATTENTION = "return F.scaled_dot_product_attention(q, k, v, is_causal=True)"
# By name: the text to find, and what to put in its place.
FAULTS = {
    "a dropped mask": ("is_causal=True", "is_causal=False"),
    "a mask dropped in the last layer": (
        "attend(q, k, v).tr", "F.scaled_dot_product_attention(q, k, v, is_causal=number < 31).tr"
    ),
    "half of each sum": (_PRODUCT, "return x[..., ::2] @ w[:, ::2].T"),
    "the last term of each sum dropped": (_PRODUCT, "return x[..., :-1] @ w[:, :-1].T"),
    "a wrong scale in attention": ("is_causal=True", "is_causal=True, scale=1 / 16"),
    "a scale that is 2 % off": ("is_causal=True", "is_causal=True, scale=1.02 / 8"),
    "accumulation in the policy's type": (_PRODUCT, "return in_parts(x, w, 8, x.dtype)"),
    "accumulation in bfloat16": (_PRODUCT, "return in_parts(x, w, 8, torch.bfloat16)"),
    "a skipped layer": ("enumerate(self.blocks)", "enumerate(self.blocks[:-1])"),
    "another activation": ("F.silu", "F.gelu"),
    "a large epsilon": ("1e-6", "1e-1"),
    "a fault in half precision only": (_PRODUCT, "return x @ w.T * (1.02 if x.element_size() == 2 else 1)"),
}  # fmt: skip
REWRITES = {
    "attention by hand": (
        _ATTENTION, "return ((q @ k.mT / 8) + torch.full((32, 32), -torch.inf).triu(1).to(q)).softmax(-1) @ v"
    ),
    "products in two halves": (_PRODUCT, "return in_parts(x, w, x.shape[-1] // 2, x.dtype)"),
    "a division for the norm": ("* torch.rsqrt", "/ torch.sqrt"),
    "torch's own norm": ("    wide = x.to(", "    return F.rms_norm(x, x.shape[-1:], eps=1e-6)\n    wide = x.to("),
    "SiLU by hand": ("F.silu(product(h, self.gate))", "(g := product(h, self.gate)) * g.sigmoid()"),
}  # fmt: skip
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def output_of(file: Path, dtype: torch.dtype) -> torch.Tensor:
    torch.manual_seed(0)
    model = runpy.run_path(str(file))["Decoder"]().to(dtype)
    return model(torch.randn(1, 32, 256).to(dtype)).detach().double()


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("folder", type=absolute)
    parser.add_argument("device")
    parser.add_argument("--policies", nargs="+", default=list(TYPES))
    args = parser.parse_args()
    project = args.folder
    file = project / "decoder.py"
    init_repository(project)
    file.write_text(MODEL)
    run_module("rlxbench", "init", cwd=project)
    (project / "benchmarks" / "models.py").write_text(SUITE)
    settings = f'devices = ["{args.device}"]\npolicies = {json.dumps(args.policies)}\n[budget]\nexplain = 0\n'
    (project / "rlxbench.toml").write_text(settings)
    base = commit_all(project, "Base")
    exact = output_of(file, torch.float64)

    def distance(policy: str) -> float:
        return float((output_of(file, TYPES[policy]) - exact).norm() / exact.norm())

    print("rounding alone:", ", ".join(f"{policy} {distance(policy):.2g}" for policy in args.policies))
    for name, change in (FAULTS | REWRITES).items():
        assert MODEL.count(change[0]) == 1, name
        file.write_text(MODEL.replace(*change))
        done = run_module(
            "rlxbench", "gate", base, "--machine=rig", "--json", "--least=1000", cwd=project, statuses=(0, 1)
        )
        rows = {row["params"]["policy"]: row for row in reversed(json.loads(done.stdout)["cells"])}
        words = {True: "changed", False: "same", None: "unknown"}
        found = {
            key: "wrong" if row["verdict"] == "failed" else words[row["output_changed"]] for key, row in rows.items()
        }
        print(f"{name}:", ", ".join(f"{each} {distance(each):.2g} {found[each]}" for each in args.policies), flush=True)
    git(project, "checkout", "--quiet", ".")


if __name__ == "__main__":
    main()
