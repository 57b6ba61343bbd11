"""Models that are deep, keep their own types, write to their inputs, go backward or yield."""

import time

import numpy as np

import rlxbench


class Pair(rlxbench.Model):
    """A base class, whose variants name the framework's way to do something."""

    backend = "torch"
    sizes = {"small": (64,)}
    n: int

    def inputs(self, draw):
        return {"a": draw.activation(self.n, self.n), "b": draw.weight(self.n, self.n)}


class Deep(Pair):
    """Each layer amplifies the rounding of those before it."""

    variants = ("right", "lossy", "chaotic", "noisy")

    def build(self):
        import torch

        variant = self.variant

        class Layers(torch.nn.Module):
            def __init__(self, n):
                super().__init__()
                self.weights = torch.nn.Parameter(torch.randn(300 if variant == "chaotic" else 20, n, n) * 1.9 / n**0.5)

            def forward(self, a, b):
                for weight in self.weights:
                    a = torch.tanh(a @ weight)
                    if variant == "lossy" and a.element_size() == 2:
                        a = (a * 4).round() / 4
                return a + a.new_tensor(np.random.default_rng().random(a.shape)) if variant == "noisy" else a

        return Layers(self.n)


class DeepJax(Pair):
    backend = "jax"

    def build(self):
        return np.random.randn(20, self.n, self.n).astype(np.float32) * 1.9 / self.n**0.5

    def timed_call(self, weights, a):
        import jax

        return jax.lax.scan(lambda x, weight: (jax.numpy.tanh(x @ weight), None), a, weights)[0]


class Tokens(Pair):
    variants = ("right", "wrong_in_half")

    def inputs(self, draw):
        return {"x": draw.activation(self.n), "w": 3 * draw.weight(self.n, self.n)}

    def build(self):
        import torch

        def generate(x, w):
            if self.variant == "wrong_in_half":
                return torch.arange(100) * x.element_size()
            return torch.stack([(x := torch.tanh(x @ w)).argmax() for _ in range(200)])

        return generate


class CastsItself(Pair):
    def build(self):
        return lambda a, b: a.bfloat16() @ b.bfloat16()


class AllZeros(Pair):
    def build(self):
        return lambda a, b: a @ b * 0


class ClosesOverWeights(Pair):
    backend = "jax"

    def build(self):
        import jax

        weights = jax.numpy.eye(self.n, dtype="float32")
        return jax.jit(lambda a, b: a @ weights)


class PassesItsArgumentsOn(Pair):
    """Like Flax's `Sequential`, it seems to accept any names."""

    backend = "numpy"

    def build(self):
        return lambda *arguments, **named: (lambda left, right: left @ right)(*arguments, **named)


class KeepsItsTypes(Pair):
    def inputs(self, draw):
        import torch

        return {"a": torch.from_numpy(draw.activation(self.n, self.n)).bfloat16(), "b": draw.activation(self.n)}

    def build(self):
        import torch

        return torch.nn.Linear(self.n, self.n, dtype=torch.bfloat16)

    def timed_call(self, model, a, b):
        assert model.weight.dtype != torch_type("float16")
        return (
            model(a),
            b + 1,
            (a.dtype, b.dtype) == (torch_type("bfloat16"), torch_type("float32")) or time.sleep(0.02),
        )


def torch_type(name):
    import torch

    return getattr(torch, name)


class Writes(Pair):
    variants = ("in_place", "out")

    def inputs(self, draw):
        return super().inputs(draw) | {"out": draw.activation(self.n, self.n)}

    def timed_call(self, a, b, out):
        if self.variant == "in_place":
            a += b
            return a
        out[...] = a @ b
        return None

    def build(self):
        return ()


class WritesInFloat32Only(Pair):
    def build(self):
        return lambda a, b: (a.float().mul_(2).to(b) @ b).sum(0)


class WritesOneRow(rlxbench.Model):
    backend = "numpy"
    sizes = {"small": ()}

    def inputs(self, draw):
        return {"cache": draw.activation(1024, 1024)}

    def build(self):
        return lambda cache: np.sin(cache[0], out=cache[0])


class TakesOddInputs(Pair):
    backend = "numpy"

    def inputs(self, draw):
        import scipy.sparse

        return {"a": draw.activation(self.n), "kind": np.int32, "sparse": scipy.sparse.eye_array(self.n).tocsr()}

    def build(self):
        return lambda a, kind, sparse: np.sin(a) + sparse.diagonal().astype(kind)


class Unseeded(Pair):
    backend = "numpy"

    def build(self):
        weights = np.random.default_rng().standard_normal((self.n, self.n), np.float32)
        return lambda a, b: a @ weights


class WritesMlx(Writes):
    backend = "mlx"


class WritesNumpy(Writes):
    backend = "numpy"


class WritesCupy(Writes):
    backend = "cupy"


class WritesJax(Writes):
    backend = "jax"
    timed_call = None

    def build(self):
        import jax

        return jax.jit(lambda a, b, out: a + b, donate_argnums=0 if self.variant == "in_place" else 2, keep_unused=True)


class Gradients(Pair):
    backward = True

    def build(self):
        return lambda a, b: a @ b


class GradientsJax(Gradients):
    backend = "jax"


class GradientsMlx(Gradients):
    backend = "mlx"


class OwnGradients(Pair):
    def build(self):
        import torch

        return lambda a, b: torch.autograd.grad((a.requires_grad_() @ b).square().sum(), a)


class Yields(Pair):
    backend = "numpy"
    variants = ("generator", "streamer", "callback")

    def build(self):
        def items(a):
            for seconds in (0.03, 0.005, 0.005, 0.005):
                time.sleep(seconds)
                yield a * seconds

        return items

    def timed_call(self, model, a, streamer):
        if self.variant == "generator":
            return model(a)
        if self.variant == "streamer":
            streamer.put(a)  # The prompt comes first.
        for item in model(a):
            (streamer.put if self.variant == "streamer" else streamer)(item)
        return item if self.variant == "streamer" else None


class ReturnsText(Pair):
    backend = "numpy"

    def build(self):
        return lambda a, b: [f"{value:.1f}" for value in a[0, :3]]


class UsesOurNames(rlxbench.Model):
    backend = "numpy"
    sizes = {"small": (3,)}
    steps: int
    shape = {"heads": 4}

    def inputs(self, draw):
        return {"x": draw.activation(self.shape["heads"], self.steps)}

    def build(self):
        return np.exp


class TwoOptimizers(rlxbench.Training):
    backend = "torch"
    sizes = {"small": (32,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(8, self.n)}

    def build(self):
        import torch

        return torch.nn.Linear(self.n, self.n)

    def loss(self, model, x):
        return model(x).square().mean()

    def optimizer(self, model):
        import torch

        return [torch.optim.SGD([model.weight], 0.01), torch.optim.AdamW([model.bias])]


class FailsInALibrary(Pair):
    backend = "numpy"

    def build(self):
        return lambda a, b: np.linalg.cholesky(a)
