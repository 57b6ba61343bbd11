"""WebGPU, with our own WGSL kernels. A pattern is recorded as a graph, planned once, and replayed."""
