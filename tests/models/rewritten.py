"""Models that HEAD rewrites, some harmlessly. `mypkg.IS_HEAD` tells the side."""

import numpy as np

import rlxbench


def begins_to_work_in_place(x, is_head):
    return np.maximum(x, 0, out=x if is_head else None).max(0)


def stops_writing(x, is_head):
    result = x.max(0)
    if not is_head:
        x += 1
    return result


def exact_integers(x, is_head):
    return np.minimum(np.arange(1000), 990 if is_head else 1000)


only_integers = exact_integers


def keeps_its_tokens(x, is_head):
    state = x[0]
    return np.array([(state := np.tanh(state @ x)).argmax() for _ in range(200)])


def loses_its_tokens(x, is_head):
    return keeps_its_tokens(x, is_head) * (not is_head or x.itemsize > 2)


def splits_its_sums(x, is_head):
    state = weights = (x / 4).astype(np.float16)
    for _ in range(40):
        state = np.tanh(state[:, :16] @ weights[:16] + state[:, 16:] @ weights[16:] if is_head else state @ weights)
    return state


def drops_a_term(x, is_head):
    return splits_its_sums(x * (np.arange(32) >= is_head), False)


class Rewritten(rlxbench.Model):
    backend = "numpy"
    sizes = {"small": (32,)}
    policies = ("f16",)
    variants = ("begins_to_work_in_place", "stops_writing", "exact_integers", "keeps_its_tokens", "loses_its_tokens")
    n: int

    def inputs(self, draw):
        return {"x": draw.activation(self.n, self.n)}

    def build(self):
        import mypkg

        return lambda x: globals()[self.variant](x, mypkg.IS_HEAD)


class WithoutReals(Rewritten):
    variants = ("only_integers",)

    def inputs(self, draw):
        return {"x": np.arange(self.n)}


class WithoutReference(Rewritten):
    policies = ("native",)
    variants = ("splits_its_sums", "drops_a_term")


class Quantised(Rewritten):
    policies = ("int8",)
    variants = ("loses_more", "loses_as_much")

    def build(self):
        return lambda x: x @ x

    def quantize(self, model, policy):
        import mypkg

        if self.variant == "loses_more":
            return lambda x: model(x) * (1.4 if mypkg.IS_HEAD else 1.01)
        return lambda x: model(x) * 1.2


class RewrittenSuite(rlxbench.PatternSuite, pattern=Rewritten): ...


class WithoutRealsSuite(rlxbench.PatternSuite, pattern=WithoutReals): ...


class WithoutReferenceSuite(rlxbench.PatternSuite, pattern=WithoutReference): ...


class QuantisedSuite(rlxbench.PatternSuite, pattern=Quantised): ...
