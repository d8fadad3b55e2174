"""Small networks, and the ways in which users save them or in which a saved one goes wrong."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.gate = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.act, self.down = nn.GELU(), nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        h = self.first(x)
        x = x + self.out((self.q(h) @ self.k(h).transpose(1, 2) * 0.1371).softmax(-1) @ self.v(h))
        h = self.second(x)
        return x + self.down(self.act(self.gate(h)) * self.up(h))


class Transformer(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.embedding, self.head = nn.Embedding(100, width), nn.Linear(width, 10)
        self.blocks = nn.Sequential(Block(width), Block(width))

    def forward(self, ids):
        return self.head(self.blocks(self.embedding(ids)).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.act, self.head = nn.LSTM(8, 32, 2, batch_first=True), nn.GELU(), nn.Linear(32, 10)

    def forward(self, x):
        return self.head(self.act(self.lstm(x)[0]))


def convolutional():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 16, 3, groups=16, bias=False), nn.BatchNorm2d(16), nn.GELU()),
        *(nn.Conv2d(16, 32, 3), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
    )


NETWORKS = {
    "transformer": (Transformer, lambda: torch.randint(100, (2, 12))),
    "cnn": (convolutional, lambda: torch.randn(2, 3, 20, 20)),
    "lstm": (Recurrent, lambda: torch.randn(2, 7, 8)),
}


def network(name):
    """The module, an input, and its conversion."""
    torch.manual_seed(0)
    build, draw = NETWORKS[name]
    module = build().eval()
    for each in module.modules():
        if isinstance(each, nn.BatchNorm2d | nn.LayerNorm):
            each.weight.data.uniform_(0.5, 1.5)
            each.bias.data.normal_(0, 0.2)
        if isinstance(each, nn.BatchNorm2d):
            each.running_var.uniform_(0.3, 2)
            each.running_mean.normal_(0, 0.2)
    x = draw()
    return module, x, ov.convert_model(module, example_input=x)


def saved(model, folder, fp16=True):
    path = folder / f"{len(list(folder.iterdir()))}.xml"
    ov.save_model(model, path, compress_to_fp16=fp16)
    return path


def node(model, name="", kind=None, number=0):
    found = (each for each in model.get_ordered_ops() if name in each.get_friendly_name())
    return [each for each in found if kind in (None, each.get_type_name())][number]


def change(constant, function):
    values = np.array(function(constant.data.copy()), dtype=constant.data.dtype)
    new = ov.op.Constant(values)
    new.set_friendly_name(constant.get_friendly_name())
    constant.output(0).replace(new.output(0))


def insert_after(place, function):
    readers, new = place.output(0).get_target_inputs(), function(place.output(0))
    for reader in readers:
        reader.replace_source_output(new.output(0))


def scales_of(layer):
    """The constant that holds the scales of its quantised weight."""
    while (kind := layer.get_type_name()) != "Constant":
        layer = layer.input_value(0 if kind in ("Reshape", "Convert") else 1).get_node()
    return layer


def times(factor):
    return lambda x: ops.multiply(x, np.float32(factor))


def restart_positions(model):
    insert_after(model.input("position_ids").get_node(), lambda p: ops.subtract(p, ops.reduce_min(p, [1], True)))


def fade_the_cache(model):
    (sink,) = (each for each in model.get_sinks() if ".1.value" in each.get_variable_id())
    sink.input(0).replace_source_output(times(0.98)(sink.input_value(0)).output(0))


def stop_counting_at_eight(model):
    insert_after(model.input("position_ids").get_node(), lambda p: ops.minimum(p, np.int64(8)))


def spoil_scales(layer, factor):
    """In any format. A weight that is still a float is multiplied itself."""
    scaling = layer.input_value(1).get_node()
    while scaling.get_type_name() not in ("Multiply", "Constant"):
        scaling = scaling.input_value(0).get_node()
    if scaling.get_type_name() == "Constant":
        return change(scaling, lambda weight: weight * factor)
    scales = scaling.input_value(1)
    by = ops.convert(ops.constant(np.float32(factor)), scales.get_element_type())
    return scaling.input(1).replace_source_output(ops.multiply(scales, by).output(0))
