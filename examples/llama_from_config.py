"""The prefill of Llamas with 1 and 8 billion random weights. It needs torch, transformers and a large GPU.

rlxbench run examples/llama_from_config.py --device torch-cuda --policy bf16
"""

import rlxbench

VOCABULARY = 128256


class Llama1b(rlxbench.Model):
    backend = "torch"
    sizes = {"large": (2048,)}
    length: int
    config = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True}

    def inputs(self, draw):
        return {"tokens": draw.rng.integers(VOCABULARY, size=(1, self.length))}

    def build(self):
        from transformers import LlamaConfig, LlamaForCausalLM

        config = LlamaConfig(vocab_size=VOCABULARY, num_attention_heads=32, num_key_value_heads=8, **self.config)
        return LlamaForCausalLM(config)

    def timed_call(self, model, tokens):
        return model(tokens, logits_to_keep=1).logits


class Llama8b(Llama1b):
    config = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}

    def build(self):
        import torch

        with torch.device("cuda"):  # The host would take a minute to draw the weights.
            return super().build()
