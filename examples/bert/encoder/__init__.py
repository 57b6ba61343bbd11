"""The package under test: a Hugging Face BERT, built from its config with random weights."""

from transformers import BertConfig, BertModel

ATTENTION = "sdpa"


def build(layers: int) -> BertModel:
    return BertModel(BertConfig(num_hidden_layers=layers, attn_implementation=ATTENTION))
