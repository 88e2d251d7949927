"""The peer of the model step: the same network in ONNX Runtime, with GroupQueryAttention and a shared-buffer cache."""

import itertools
from typing import Any

import numpy as np
import onnxruntime as ort
from numba import config as numba_config
from onnx import TensorProto, helper, numpy_helper

from model.checkpoint import Checkpoint
from model.config import EPSILON, HEAD
from model.network import rope_angles

SLACK = 32  # cache entries past the window: ONNX Runtime slides the cache once in so many steps
MICROSOFT = "com.microsoft"


class OnnxPeer:
    """Steps through a day for a fixed list of symbols that are all present, as `Forecaster` would.

    With `calibration`, (steps, symbols, factors) from which to take a scale for each channel, the cache is int8.
    `int8_products` is faster still, and much less exact. `steps` is the longest day.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        symbols: list[str],
        calibration: np.ndarray | None = None,
        int8_products: bool = False,
        steps: int = 30_000,
    ) -> None:
        self.scaler, config = checkpoint.scaler, checkpoint.config
        scales = None if calibration is None else _cache_scales(checkpoint, symbols, calibration)
        options = ort.SessionOptions()
        options.intra_op_num_threads = numba_config.NUMBA_NUM_THREADS
        options.add_session_config_entry("session.force_spinning_stop", "1")  # spin within a step only
        graph = _graph(checkpoint, symbols, steps, scales, int8_products)
        self.session = ort.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.x = np.zeros((len(symbols), 1, config.factors), np.float32)
        self.y = np.zeros((len(symbols), 1, config.horizons), np.float32)
        self.last, self.length = np.zeros(len(symbols), np.int32), np.zeros(1, np.int32)
        shape = (config.blocks, 2, len(symbols), config.heads, config.window + SLACK, HEAD)
        self.cache = np.zeros(shape, np.float32 if scales is None else np.int8)
        inputs, outputs = {"x": self.x, "last": self.last, "length": self.length}, {"y": self.y}
        for block, part in itertools.product(range(config.blocks), range(2)):
            inputs[f"past_{block}_{part}"] = outputs[f"present_{block}_{part}"] = self.cache[block, part]
        self.binding = self.session.io_binding()
        for bind, arrays in ((self.binding.bind_input, inputs), (self.binding.bind_output, outputs)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def reset(self) -> None:
        self.length[0] = 0

    def fill(self) -> None:
        """For timing only: full windows of made-up entries, without the wait of stepping there."""
        self.cache[:], self.length[0] = 1, self.cache.shape[4] - SLACK

    def step(self, factors: np.ndarray) -> np.ndarray:
        """(symbols, horizons) returns from the day's next (symbols, factors) unscaled factors."""
        self.x[:, 0], self.last[:] = self.scaler.transform(factors), self.length[0]
        self.length += 1
        self.session.run_with_iobinding(self.binding)
        return self.y[:, 0] * self.scaler.label_scale(factors)


def _cache_scales(checkpoint: Checkpoint, symbols: list[str], factors: np.ndarray) -> np.ndarray:
    """(blocks, 2, 1, heads, 1, HEAD): the largest key and value of each channel, over 127."""
    peer = OnnxPeer(checkpoint, symbols[: factors.shape[1]])
    for step in factors:
        peer.step(step)
    peaks = np.abs(peer.cache).max(axis=(2, 4), keepdims=True)
    peaks[:, 0] = np.maximum(peaks[:, 0], np.roll(peaks[:, 0], HEAD // 2, -1))  # RoPE will turn each pair
    return peaks / 127


def _graph(checkpoint: Checkpoint, symbols: list[str], steps: int, scales: np.ndarray | None, int8: bool) -> bytes:
    """Written with ONNX Runtime's fused operators, as its own model builders write a decoder."""
    config, stocks = checkpoint.config, len(symbols)
    (network,) = checkpoint.members
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    nodes, constants, names = [], [], (f"t{i}" for i in itertools.count())

    def name_of(value: str | np.ndarray) -> str:
        if not isinstance(value, str):
            constants.append(numpy_helper.from_array(np.ascontiguousarray(value), next(names)))
        return value if isinstance(value, str) else constants[-1].name

    def op(kind: str, *inputs: Any, outputs: list[str] | None = None, **attributes: Any) -> str:
        outputs = outputs or [next(names)]
        nodes.append(helper.make_node(kind, [name_of(value) for value in inputs], outputs, **attributes))
        return outputs[0]

    def linear(x: str, name: str, part: slice = slice(None)) -> str:
        weight, bias = weights[f"{name}.weight"][part].T, weights[f"{name}.bias"][part]
        if not (int8 and name.startswith(("cross", "blocks"))):
            return op("Gemm", x, weight, bias)
        unit = np.abs(weight).max(axis=0) / 127 + 1e-30
        return op("DynamicQuantizeMatMul", x, np.rint(weight / unit).astype(np.int8), unit, "", bias, domain=MICROSOFT)

    def shaped(x: str, *shape: int) -> str:
        return op("Reshape", x, np.array(shape))

    def add_and_norm(h: str, branch: str, name: str) -> tuple[str, str]:
        normed, total = next(names), next(names)
        gain, outputs = weights[f"{name}.weight"], [normed, "", "", total]
        op("SkipSimplifiedLayerNormalization", h, branch, gain, outputs=outputs, epsilon=EPSILON, domain=MICROSOFT)
        return total, normed

    width, hidden, x = config.width, config.hidden, shaped("x", stocks, -1)
    identity = weights["stock.weight"][checkpoint.ids(symbols)] @ weights["stock_project.weight"].T
    gated = op("Mul", x, network.gate.detach().sigmoid().numpy())
    _, h = add_and_norm(linear(gated, "project"), identity, "input_norm")
    qkv = [shaped(linear(h, "cross.qkv", slice(i * width, (i + 1) * width)), 1, stocks, -1) for i in range(3)]
    mixed = op("MultiHeadAttention", *qkv, num_heads=config.heads, domain=MICROSOFT)
    branch = linear(shaped(mixed, stocks, -1), "cross.out")
    cos, sin = (name_of(table) for table in rope_angles(0, steps).numpy())
    for b in range(config.blocks):
        h, normed = add_and_norm(h, branch, f"blocks.{b}.attention_norm")
        packed = shaped(linear(normed, f"blocks.{b}.qkv"), stocks, 1, -1)
        inputs = [packed, "", "", f"past_{b}_0", f"past_{b}_1", "last", "length", cos, sin]
        settings: dict[str, Any] = {"num_heads": config.heads, "kv_num_heads": config.heads, "do_rotary": 1}
        settings |= {"local_window_size": config.window, "sliding_window_cache": 1, "domain": MICROSOFT}
        if scales is not None:
            inputs += ["", "", "", *scales[b]]
            settings |= {"k_quant_type": "PER_CHANNEL", "v_quant_type": "PER_CHANNEL", "kv_cache_bit_width": 8}
        outputs = [next(names), f"present_{b}_0", f"present_{b}_1"]
        mixed = op("GroupQueryAttention", *inputs, outputs=outputs, **settings)
        h, normed = add_and_norm(h, linear(shaped(mixed, stocks, -1), f"blocks.{b}.out"), f"blocks.{b}.feed_norm")
        gate, up = (linear(normed, f"blocks.{b}.gate_up", slice(i * hidden, (i + 1) * hidden)) for i in range(2))
        branch = linear(op("Mul", op("QuickGelu", gate, alpha=1.0, domain=MICROSOFT), up), f"blocks.{b}.down")
    heads = op("Mul", linear(add_and_norm(h, branch, "output_norm")[1], "head"), np.exp(weights["log_scale"]))
    op("Reshape", op("Add", heads, linear(x, "skip")), np.array([stocks, 1, -1]), outputs=["y"])

    declare, stored = helper.make_tensor_value_info, TensorProto.FLOAT if scales is None else TensorProto.INT8
    parts = [f"{block}_{part}" for block in range(config.blocks) for part in range(2)]
    cache = [stocks, config.heads, config.window + SLACK, HEAD]
    given = [declare("x", TensorProto.FLOAT, [stocks, 1, config.factors])]
    given += [declare("last", TensorProto.INT32, [stocks]), declare("length", TensorProto.INT32, [1])]
    given += [declare(f"past_{part}", stored, cache) for part in parts]
    made = [declare("y", TensorProto.FLOAT, None), *(declare(f"present_{part}", stored, cache) for part in parts)]
    graph = helper.make_graph(nodes, "meow", given, made, constants)
    operators = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
    return helper.make_model(graph, opset_imports=operators, ir_version=10).SerializeToString()
