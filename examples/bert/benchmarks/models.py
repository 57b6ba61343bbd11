import rlxbench


class Bert(rlxbench.Model):
    backend = "torch"
    sizes = {"small": (1, 2, 128), "large": (2, 32, 512)}
    layers: int
    batch: int
    tokens: int

    def inputs(self, draw):
        return {"input_ids": draw.rng.integers(0, 30000, (self.batch, self.tokens))}

    def build(self):
        import encoder

        return encoder.build(self.layers)


class BertSuite(rlxbench.PatternSuite, pattern=Bert): ...
