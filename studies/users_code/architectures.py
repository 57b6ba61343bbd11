"""Public architectures, built from their configurations at their real depth and width, with random weights.

rlxbench run studies/users_code/architectures.py --device torch-cpu --policy f32,bf16,f16
"""

import rlxbench

# By variant: the class in transformers, what it takes, and how its configuration differs from the default.
ARCHITECTURES = {
    "bert": ("BertModel", "tokens", {}),
    "gpt2": ("GPT2LMHeadModel", "tokens", {}),
    "t5": ("T5ForConditionalGeneration", "two sequences", {}),
    "deberta": ("DebertaV2Model", "tokens", {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12,
                "intermediate_size": 3072, "relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "smollm2": ("LlamaForCausalLM", "tokens", {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30,
                "num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152, "initializer_range": 1 / 24}),
    "qwen2": ("Qwen2ForCausalLM", "tokens", {"hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24,
              "num_attention_heads": 14, "num_key_value_heads": 2, "tie_word_embeddings": True}),
    "mamba": ("MambaForCausalLM", "tokens", {"num_hidden_layers": 24}),
    "vit": ("ViTModel", "image", {}),
    "swin": ("SwinModel", "image", {}),
    "convnext": ("ConvNextModel", "image", {}),
    "resnet": ("ResNetModel", "image", {}),
    "wav2vec2": ("Wav2Vec2Model", "sound", {}),
}  # fmt: skip


class Architecture(rlxbench.Model):
    backend = "torch"
    sizes = {"small": (32,)}
    variants = tuple(ARCHITECTURES)
    length: int

    def inputs(self, draw):
        tokens = draw.rng.integers(30000, size=(1, self.length))
        return {
            "tokens": {"input_ids": tokens},
            "two sequences": {"input_ids": tokens, "decoder_input_ids": tokens[:, ::-1].copy()},
            "image": {"pixel_values": draw.activation(1, 3, 224, 224)},
            "sound": {"input_values": draw.activation(1, 320 * self.length)},
        }[ARCHITECTURES[self.variant][1]]

    def build(self):
        import transformers

        name, _, options = ARCHITECTURES[self.variant]
        kind = getattr(transformers, name)
        return kind(kind.config_class(**options))
