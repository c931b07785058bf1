"""Put your own network in a table, beside GaitCloud.

python own_network.py [SCALE]
"""

import sys

from torch import nn

import lidargaitbench as gait


class Slices(nn.Module):
    """Eight horizontal parts of the gait volume."""

    inputs = ("volume",)

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv3d(1, 16, 3, 2, 1), nn.BatchNorm3d(16), nn.ReLU()),
            *(nn.Conv3d(16, 32, 3, 1, 1), nn.BatchNorm3d(32), nn.ReLU()),
            nn.AdaptiveMaxPool3d((8, 1, 1)),
        )

    def forward(self, volume):  # (n, z, x, y) -> (n, channels, parts)
        return self.layers(volume[:, None]).flatten(2)


scale = sys.argv[1] if len(sys.argv) > 1 else "small"
gait.reproduce("1", scale=scale, rows=["GaitCloud", "Slices"], extra={"Slices": Slices})
