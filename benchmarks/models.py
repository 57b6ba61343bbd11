"""The model patterns."""

from rlxbench import PatternSuite


class Matmul(PatternSuite, pattern="matmul"):
    """x · w"""


class MatmulGelu(PatternSuite, pattern="matmul_gelu"):
    """gelu(x · w + b)"""


class Ffn(PatternSuite, pattern="ffn"):
    """gelu(x · w1 + b1) · w2 + b2"""


class Attention(PatternSuite, pattern="attention"):
    """softmax(q · kᵀ / √d) · v"""


class BertLayer(PatternSuite, pattern="bert_layer"):
    """One BERT encoder layer."""
