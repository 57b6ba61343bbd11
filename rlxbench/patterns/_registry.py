"""Every pattern, in the order that reports show them."""

from rlxbench.patterns._attention import Attention
from rlxbench.patterns._base import Pattern
from rlxbench.patterns._bert_layer import BertLayer
from rlxbench.patterns._ffn import Ffn
from rlxbench.patterns._matmul import Matmul
from rlxbench.patterns._matmul_gelu import MatmulGelu

_ALL: tuple[type[Pattern], ...] = (Matmul, MatmulGelu, Ffn, Attention, BertLayer)
PATTERNS = {pattern.name: pattern for pattern in _ALL}
