"""A small audio classifier that OpenVINO 2026.5 converts without complaint, and gets wrong.

layer-tests locate examples/keyword_spotter.py:build
"""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, channels, activation):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, 3, padding=1)
        self.norm = nn.BatchNorm1d(channels)
        self.activation = activation

    def forward(self, x):
        return x + self.activation(self.norm(self.conv(x)))


class KeywordSpotter(nn.Module):
    def __init__(self, sharpness, bands=40, channels=32, words=12):
        super().__init__()
        self.stem = nn.Conv1d(bands, channels, 5, stride=2)
        activations = [nn.ReLU(), nn.GELU(), nn.SiLU(), nn.Softplus(beta=sharpness), nn.GELU(), nn.ReLU()]
        self.blocks = nn.ModuleList(Block(channels, activation) for activation in activations)
        self.head = nn.Linear(channels, words)

    def forward(self, spectrogram):
        x = self.stem(spectrogram)
        for block in self.blocks:
            x = block(x)
        return {"scores": self.head(x.mean(-1)).softmax(-1)}


def build():
    return KeywordSpotter(sharpness=3).eval(), {"spectrogram": torch.randn(1, 40, 101)}


def build_sound():
    return KeywordSpotter(sharpness=1).eval(), {"spectrogram": torch.randn(1, 40, 101)}
