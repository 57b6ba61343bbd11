"""Small ONNX graphs, written in ONNX's own text format."""

import numpy as np
import onnx
import onnx.parser


def write_graph(path, text, *, opset=20, external=False, **weights):
    """Save the graph. A weight is an array, or a shape to fill with seeded values. A node is named after its output."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "com.microsoft" : 1]> {text}')
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        if isinstance(weight, tuple):
            weight = (rng.standard_normal(weight) / np.sqrt(weight[0])).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    for node in model.graph.node:
        node.name = f"/{node.output[0]}"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, format="protobuf", save_as_external_data=external, location=f"{path.name}.data")
    return path


def write_encoder(path, **options):
    """Save a graph that looks tokens up, masks them and applies one product of 2 · 64 · 32 FLOPs per token."""
    text = """
    encoder (int64[batch, length] ids, int64[batch, length] attention_mask) => (float[batch, length, 32] y) {
        same_ids = Identity(ids)
        tokens = Gather(table, same_ids)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, last)
        masked = Mul(tokens, column)
        product = MatMul(masked, w)
        y = Gelu(product)
    }"""
    return write_graph(path, text, table=(50, 64), w=(64, 32), last=np.array([-1]), **options)


def write_product(path, then="Identity", rows="rows", **options):
    """Save a graph of one product, which the op `then` follows."""
    text = f"g (float[{rows}, 64] x) => (float[{rows}, 64] y) {{ product = MatMul(x, w)\n y = {then}(product) }}"
    return write_graph(path, text, w=(64, 64), **options)
