"""Seeded random small models: layers, in-place ops, views, branches and loops over 4x6x6 images."""

import dataclasses
import importlib.util
import random
import sys

import torch
from torch import nn

from agreement import batch_norm, conv

SHAPE = (4, 6, 6)
LAYERS = [
    lambda: conv(),
    lambda: conv(kernel=1, bias=False),
    lambda: conv(groups=4),
    lambda: conv(groups=2, dilation=2, padding=2),
    lambda: conv(kernel=2, padding="same"),
    lambda: conv(padding_mode="reflect"),
    lambda: nn.Sequential(conv(), batch_norm(), nn.ReLU(inplace=True)),
    lambda: nn.Sequential(conv(stride=2), nn.ReLU6(), nn.ConvTranspose2d(4, 4, 2, 2)),
    lambda: nn.Sequential(conv(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2)),
    lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 4, 3, padding=1), nn.Unflatten(2, (6, 6))),
    lambda: nn.Sequential(nn.Flatten(1), nn.Linear(144, 144), nn.Unflatten(1, SHAPE)),
    lambda: nn.Linear(6, 6),
    lambda: batch_norm(),
    lambda: nn.GroupNorm(2, 4),
    lambda: nn.Dropout(),
    lambda: nn.Sequential(conv(), nn.SiLU(inplace=True), conv(groups=4), nn.Hardswish()),
    lambda: nn.Sequential(conv(), nn.GroupNorm(2, 4), nn.SiLU(), conv(kernel=1)),
    lambda: nn.Sequential(conv(), nn.InstanceNorm2d(4), nn.LeakyReLU(0.2)),
    lambda: nn.Sequential(conv(stride=2), nn.Upsample(scale_factor=2, mode="bilinear"), conv()),
    lambda: nn.Sequential(conv(4, 16, stride=2), nn.PixelShuffle(2), nn.ChannelShuffle(2)),
    lambda: nn.Sequential(conv(padding_mode="circular"), nn.PReLU(4)),
    lambda: nn.Sequential(batch_norm(), nn.ReLU(), conv(padding_mode="replicate")),
]
EXPRESSIONS = [
    "{a} + {b}",
    "{a} - 0.5 * {b}",
    "torch.add({a}, {b}, alpha=2)",
    "{a} * torch.sigmoid(F.adaptive_avg_pool2d({b}, 1))",
    "{a}.mean([2, 3], keepdim=True) + {b}",
    "{a} * -1.5 + 0.25",
    "F.relu({a})",
    "F.relu6({a} + {b})",
    "F.hardswish({a})",
    "F.silu({a})",
    "F.gelu({a})",
    "F.leaky_relu({a}, 0.1)",
    "torch.tanh({a})",
    "{a}.clamp(-0.5, 1.0)",
    "F.max_pool2d({a}, 3, 1, 1)",
    "F.avg_pool2d({a}, 3, 1, 1)",
    "{a}.transpose(2, 3)",
    "{a}.contiguous()",
    "{a}[:]",
    "{a}.reshape({a}.size(0), 4, 36).reshape({b}.shape)",
    "torch.cat([{a}, {b}], 1)[:, 2:6]",
    "torch.cat([{a}[:, :1], {b}[:, 1:]], 1)",
    "[{a}, {b}][0]",
    "{a} - {b} * 0.25",
    "{a} * torch.sigmoid({a})",
    "{a} * F.relu6({a} + 3) / 6",
    "F.elu({layer}({a})) + {b}",
    "torch.sigmoid({pointwise}({a}.mean([2, 3], keepdim=True))) * {b}",
    "{pointwise}({a} * F.hardsigmoid({b}))",
    "F.pad({a}, [1, 0, 0, 1])[:, :, 1:, :-1]",
    "{layer}(torch.cat([{a}[:, 2:], {b}[:, :2]], 1))",
]
WRITES = [
    "{a}.relu_()",
    "{a} += {b} * 0.5",
    "{a} += {layer}({b})",
    "{a}[:, :2].mul_(0.5)",
    "F.hardtanh_({a})",
]


@dataclasses.dataclass
class Program:
    rng: random.Random
    layers: list = dataclasses.field(default_factory=list)
    lines: list = dataclasses.field(default_factory=list)

    def fill(self, template, names):
        a, b = (self.rng.choice(names[-2:] if self.rng.random() < 0.7 else names) for _ in range(2))
        layer = f"self.layer{len(self.layers)}"
        if "{layer}" in template:
            self.layers.append(self.rng.choice(LAYERS)())
        if "{pointwise}" in template:
            self.layers.append(conv(kernel=1))
        return template.format(a=a, b=b, layer=layer, pointwise=layer)

    def block(self, names, length, depth):
        """Appends statements, and returns the names that are then defined."""
        names = list(names)
        for _ in range(length):
            kind, name = self.rng.random(), f"v{len(self.lines)}"
            if kind < 0.12:
                self.emit(depth, self.fill(self.rng.choice(WRITES), names))
                continue
            if kind < 0.16:
                self.emit(depth, self.fill(f"{name}_a, {name}_b = {{a}}.chunk(2, 1)", names))
                self.emit(depth, f"{name} = torch.cat([{name}_b, {name}_a], 1)")
            elif kind < 0.28 and depth < 2:
                self.control_flow(name, names, depth)
            else:
                template = "{layer}({a})" if kind < 0.65 else self.rng.choice(EXPRESSIONS)
                self.emit(depth, f"{name} = {self.fill(template, names)}")
            names.append(name)
        return names

    def control_flow(self, name, names, depth):
        self.emit(depth, self.fill(name + " = {a}", names))
        for head in self.rng.choice(
            [["if flag:"], ["if flag:", "else:"], ["if self.on:"], ["for _ in range(n):"]]
        ):
            self.emit(depth, head)
            self.emit(depth + 1, f"{name} = {self.block([*names, name], 2, depth + 1)[-1]}")

    def emit(self, depth, line):
        self.lines.append("    " * (depth + 2) + line)


def random_model(seed, folder):
    """A module that takes (x, flag, n). Its source is written to `folder`, as scripting needs a file."""
    torch.manual_seed(seed)
    program = Program(random.Random(seed))
    names = program.block(["x"], program.rng.randint(3, 9), 0)
    program.emit(0, f"return {names[-1]}, {program.rng.choice(names)}")
    header = "import torch\nimport torch.nn.functional as F\nclass Model(torch.nn.Module):"
    path = folder / f"random_model_{seed}.py"
    path.write_text("\n".join([header, "    def forward(self, x, flag: bool, n: int):", *program.lines, ""]))

    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    model = module.Model()
    model.on = seed % 2 == 0
    for i, layer in enumerate(program.layers):
        model.add_module(f"layer{i}", layer)
    return model.eval()
