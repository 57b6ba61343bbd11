"""The kernel patterns."""

from rlxbench import PatternSuite


class Unary(PatternSuite, pattern="unary"):
    """One function of each element."""


class LayerNorm(PatternSuite, pattern="layer_norm"):
    """Over the last axis."""


class Fft(PatternSuite, pattern="fft"):
    """Complex, of each row."""


class WelchPeaks(PatternSuite, pattern="welch_peaks"):
    """The strongest bins of Welch's estimate."""


class Optimizer(PatternSuite, pattern="optimizer"):
    """One step, in place."""


class Autodiff(PatternSuite, pattern="autodiff"):
    """Forward plus backward, an op at a time."""


class NthOrder(PatternSuite, pattern="nth_order"):
    """Reverse mode, three times over."""


class ResizeFusion(PatternSuite, pattern="resize_fusion"):
    """Upsampling and what follows it, fused and not."""


class BatchRegion(PatternSuite, pattern="batch_region"):
    """Slice, relu and concatenate, in ever fewer launches."""
