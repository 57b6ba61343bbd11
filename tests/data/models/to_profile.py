"""Models whose ops the tests of profiling look for, by the text of their lines."""

import rlxbench


class Layers(rlxbench.Training):
    backend = "torch"
    sizes = {"small": (8,)}
    variants = ("plain", "checkpointed", "broken_graph")
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import torch
        from torch.utils.checkpoint import checkpoint

        variant = self.variant

        class Net(torch.nn.Module):
            def __init__(self, n):
                super().__init__()
                self.layers = torch.nn.ModuleList([torch.nn.Linear(n, n), torch.nn.Linear(n, n)])

            def forward(self, x):
                for layer in self.layers:
                    x = checkpoint(layer, x, use_reentrant=False) if variant == "checkpointed" else layer(x)
                if variant == "broken_graph":
                    torch._dynamo.graph_break()
                x = x.sin()
                x = x.cos()
                return x.tanh()

        return torch.compile(Net(self.n), backend="eager") if variant == "broken_graph" else Net(self.n)

    def loss(self, model, x):
        return model(x).sum()


class Counting(rlxbench.Training):
    """The shape of one op tells how many steps there have been."""

    backend = "torch"
    sizes = {"small": (8,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import torch

        model = torch.nn.Linear(self.n, self.n)
        model.steps = 0
        return model

    def loss(self, model, x):
        model.steps += 1
        x.new_zeros(model.steps)
        return model(x).square().sum()


class Jitted(rlxbench.Model):
    backend = "jax"
    sizes = {"small": (64,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import jax

        def f(x):
            y = jax.numpy.sort(x)
            return y @ x

        return jax.jit(f)


class Unwatchable(rlxbench.Model):
    """It raises when the digest's mode watches it, which no other mode of rlxbench's makes it do."""

    backend = "torch"
    sizes = {"small": (8,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        from torch.utils._python_dispatch import _get_current_dispatch_mode

        def f(x):
            if hasattr(_get_current_dispatch_mode(), "ops"):
                raise RuntimeError("watched")
            return x @ x

        return f


class JaxStep(rlxbench.Training):
    backend = "jax"
    sizes = {"small": (64,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import jax

        return {"w": jax.numpy.eye(self.n)}

    def loss(self, model, x):
        y = x @ model["w"]
        return (y * y).mean()


class TwoModels(rlxbench.Model):
    backend = "torch"
    sizes = {"small": (8,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        from torch import nn

        return {name: nn.Sequential(nn.Linear(self.n, self.n)) for name in ("encoder", "decoder")}

    def timed_call(self, model, x):
        return model["decoder"](model["encoder"](x))


class MuchPython(rlxbench.Model):
    backend = "numpy"
    sizes = {"small": (8,)}
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import time

        def f(x):
            for _ in range(300_000):
                pass
            time.sleep(0.02)
            return x @ x

        return f
