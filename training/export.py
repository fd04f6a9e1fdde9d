"""Write the network as an int8 ONNX graph that reads one window.

The graph is built by hand from onnxruntime's fused operators. A traced one has several times the
nodes, and on a short text their overhead is much of the time.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

from training.network import CLS, SEP, Network

_FUSED = "com.microsoft"


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def add(
        self, op: str, *inputs: str | torch.Tensor | list[int], out: str = "", **options
    ) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        out = out or f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [out], name=out, **options))
        return out

    def _constant(self, value: torch.Tensor | list[int]) -> str:
        array = np.array(value, np.int64) if isinstance(value, list) else value.detach().numpy()
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name


def export(network: Network, path: Path) -> None:
    graph = _Graph()
    states = _embed(graph, network.bert.embeddings)
    for layer in network.bert.encoder.layer:
        states = _layer(graph, layer, states, network.bert.config.num_attention_heads)
    _heads(graph, network, states)
    describe = helper.make_tensor_value_info
    inputs = [describe("ids", TensorProto.INT64, ["tokens"])]
    outputs = [
        describe("intent", TensorProto.FLOAT, [3]),
        describe("planted", TensorProto.FLOAT, ["tokens"]),
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "detector", inputs, outputs, graph.weights),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)],
        ir_version=8,
    )
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "float.onnx"))
        # Seven-bit weights: with eight, x86 processors without VNNI overflow and score differently.
        quantize_dynamic(
            Path(folder, "float.onnx"),
            path,
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=True,
            reduce_range=True,
            weight_type=QuantType.QInt8,
            extra_options={"DefaultTensorType": TensorProto.FLOAT},
        )


def _embed(graph: _Graph, embeddings: nn.Module) -> str:
    ids = graph.add("Concat", [CLS], "ids", [SEP], axis=0)
    table = embeddings.word_embeddings.weight
    scales = table.abs().amax(1, keepdim=True) / 127
    rows = graph.add("Gather", (table / scales).round().to(torch.int8), ids)
    rows = graph.add("Cast", rows, to=TensorProto.FLOAT)
    words = graph.add("Mul", rows, graph.add("Gather", scales, ids))
    places = embeddings.position_embeddings.weight[:64] + embeddings.token_type_embeddings.weight[0]
    summed = graph.add("Add", words, graph.add("Slice", places, [0], graph.add("Shape", ids)))
    return _norm(graph, embeddings.LayerNorm, graph.add("Unsqueeze", summed, [0]))


def _layer(graph: _Graph, layer: nn.Module, states: str, heads: int) -> str:
    parts = [layer.attention.self.query, layer.attention.self.key, layer.attention.self.value]
    weight, bias = torch.cat([p.weight for p in parts]).T, torch.cat([p.bias for p in parts])
    attended = graph.add("Attention", states, weight, bias, domain=_FUSED, num_heads=heads)
    states = _residual(graph, layer.attention.output, attended, states)
    wide = graph.add("Gelu", _linear(graph, layer.intermediate.dense, states), domain=_FUSED)
    return _residual(graph, layer.output, wide, states)


def _heads(graph: _Graph, network: Network, states: str) -> None:
    # Gemm is not quantised, so the heads keep their full precision.
    tokens = graph.add("Squeeze", states, [0])
    pools = [graph.add(op, tokens, axes=[0]) for op in ("ReduceMean", "ReduceMax")]
    pooled = graph.add("Concat", *pools, axis=1)
    intent = graph.add("Gemm", pooled, network.intent.weight.T, network.intent.bias)
    graph.add("Squeeze", intent, [0], out="intent")
    inner = graph.add("Slice", tokens, [1], [-1])
    planted = graph.add("Gemm", inner, network.planted.weight.T, network.planted.bias)
    graph.add("Squeeze", planted, [1], out="planted")


def _residual(graph: _Graph, block: nn.Module, update: str, states: str) -> str:
    summed = graph.add("Add", _linear(graph, block.dense, update), states)
    return _norm(graph, block.LayerNorm, summed)


def _linear(graph: _Graph, linear: nn.Linear, states: str) -> str:
    return graph.add("Add", graph.add("MatMul", states, linear.weight.T), linear.bias)


def _norm(graph: _Graph, norm: nn.LayerNorm, states: str) -> str:
    return graph.add("LayerNormalization", states, norm.weight, norm.bias, epsilon=norm.eps)
