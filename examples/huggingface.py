"""A training step, the prefill, a cached decode step and generation, with the pretrained distilgpt2.

It needs torch and transformers.

rlxbench run examples/huggingface.py --device torch-cpu --policy f32
"""

import rlxbench

NAME = "distilbert/distilgpt2"


class Gpt2Train(rlxbench.Training):
    backend = "torch"
    sizes = {"small": (2, 64)}
    batch: int
    length: int
    throughput_unit = "tokens/s"
    items_per_call = property(lambda self: self.batch * self.length)

    def inputs(self, draw):
        return {"tokens": draw.rng.integers(50257, size=(self.batch, self.length))}

    def build(self):
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(NAME)

    def loss(self, model, tokens):
        return model(tokens, labels=tokens).loss


class Gpt2Prefill(rlxbench.Model):
    backend = "torch"
    sizes = {"small": (128,)}
    length: int
    throughput_unit = "tokens/s"
    items_per_call = property(lambda self: self.length)

    def inputs(self, draw):
        return {"input_ids": draw.rng.integers(50257, size=(1, self.length)), "logits_to_keep": 1}

    def build(self):
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(NAME)


class Gpt2Decode(Gpt2Prefill):
    items_per_call = 1

    def inputs(self, draw):
        return {
            "prompt": draw.rng.integers(50257, size=(1, self.length)),
            "token": draw.rng.integers(50257, size=(1, 1)),
        }

    def on_device(self, model, prompt):
        return {"cache": model(prompt).past_key_values}

    def before_call(self, cache):
        cache.crop(-1)  # Drop the last token, so that every step sees a cache of the same length.

    def timed_call(self, model, token, cache):
        return model(token, cache).logits


class Gpt2Generate(Gpt2Prefill):
    items_per_call = 16

    def inputs(self, draw):
        return {"prompt": draw.rng.integers(50257, size=(1, self.length))}

    def timed_call(self, model, prompt, streamer):
        return model.generate(prompt, min_new_tokens=16, max_new_tokens=16, pad_token_id=0, streamer=streamer)


class Gpt2Greedy(Gpt2Generate):
    def timed_call(self, model, prompt):
        token, cache = prompt, None
        for _ in range(16):
            output = model(token, cache, logits_to_keep=1)
            token, cache = output.logits.argmax(-1), output.past_key_values
            yield token


class Gpt2TrainSuite(rlxbench.PatternSuite, pattern=Gpt2Train): ...


class Gpt2PrefillSuite(rlxbench.PatternSuite, pattern=Gpt2Prefill): ...


class Gpt2DecodeSuite(rlxbench.PatternSuite, pattern=Gpt2Decode): ...


class Gpt2GenerateSuite(rlxbench.PatternSuite, pattern=Gpt2Generate): ...


class Gpt2GreedySuite(rlxbench.PatternSuite, pattern=Gpt2Greedy): ...
