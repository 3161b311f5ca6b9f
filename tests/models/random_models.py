"""Seeded random small models: layers, in-place ops, views, branches and loops over 4x6x6 images."""

import dataclasses
import importlib.util
import random
import sys

import torch
from torch import nn

from agreement import batch_norm, conv

SHAPE = (4, 6, 6)


class Resampled(nn.Module):
    """Upsamples a strip that is long enough for aten to choose its kernel by the layout."""

    def __init__(self, factor, mode):
        super().__init__()
        self.first, self.last = conv(), conv(kernel=1)
        self.upsample = nn.Upsample(scale_factor=(factor, 4.0), mode=mode)

    def forward(self, x):
        strip = self.last(self.upsample(self.first(x.repeat(1, 1, 6, 6))))
        return strip[:, :, 30:36, :24:4]


class Unbatched(nn.Module):
    """Its batch norm runs along the length of each sample."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(12, 12, 3, padding=1), batch_norm(12, nn.BatchNorm1d)
        self.norm.running_var[::2] *= 10

    def forward(self, x):
        return torch.stack([self.norm(self.conv(sample.reshape(12, 12))) for sample in x]).view(x.shape)


class ShortBags(nn.Module):
    """Adds bags whose last offset is short of the indices."""

    def __init__(self, mode):
        super().__init__()
        self.bag = nn.EmbeddingBag(10, 36, mode=mode, include_last_offset=True)

    def forward(self, x):
        return x + self.bag(torch.arange(10), torch.tensor([0, 1, 3, 4, 6])).view(4, 6, 6)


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
    lambda: nn.Sequential(conv(bias=False), batch_norm()),
    lambda: nn.Sequential(
        nn.Flatten(2), nn.Conv1d(4, 4, 1), batch_norm(4, nn.BatchNorm1d), nn.ReLU(), nn.Unflatten(2, (6, 6))
    ),
    lambda: Resampled(1.02, "nearest"),
    lambda: Resampled(2.02, "nearest"),
    lambda: Resampled(1.3, "nearest-exact"),
    lambda: Unbatched(),
    lambda: ShortBags("mean"),
    lambda: ShortBags("max"),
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
    "{alias}",
    "{alias}",
    "{a} + self.state",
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
    # torch's compiler drops such a write if nothing reads its result. These reads last until freezing.
    "t = {alias}.mul_(0.5); assert not self.idle, str(t)",
    "t = {alias}.add_({layer}({b})); assert not self.idle, str(t)",
    "t = self.state.type_as({a}).add_({b}[0], alpha=0.5); assert not self.idle, str(t)",
]
# Each shows the memory of `a`.
ALIASES = [
    "{a}.type_as({b})",
    "{a}.to({b})",
    "{a}.float()",
    "{a}.contiguous()",
    "{a}.data",
    "{a}.to_dense()",
    "{a}.dequantize()",
    "{a}.conj_physical()",
    "{a}.sum_to_size({a}.shape)",
    "F.dropout({a}, 0.5, self.idle)",
    "torch.feature_alpha_dropout({a}, 0.5, {a}.numel() == 0)",
    "torch.atleast_2d({a})",
    "torch.broadcast_tensors({a}, {b})[0]",
    "torch.einsum('...->...', {a})",
    "{a}.unsafe_chunk(1)[0]",
    "torch.empty(0).set_({a})",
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
        if "{alias}" in template:
            template = template.replace("{alias}", self.rng.choice(ALIASES))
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
        self.lines.append("    " * depth + line)


def module_from_source(arguments, lines, path):
    """A module whose forward has these lines. They are written to `path`, as scripting needs a file."""
    header = "import torch\nimport torch.nn.functional as F\nclass Model(torch.nn.Module):"
    body = [f"        {line}" for line in lines]
    path.write_text("\n".join([header, f"    def forward(self, {arguments}):", *body, ""]))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Model()


def random_model(seed, folder):
    """A module that takes (x, flag, n). Its source is written to `folder`."""
    torch.manual_seed(seed)
    program = Program(random.Random(seed))
    names = program.block(["x"], program.rng.randint(3, 9), 0)
    program.emit(0, f"return {names[-1]}, {program.rng.choice(names)}")
    model = module_from_source("x, flag: bool, n: int", program.lines, folder / f"random_model_{seed}.py")
    model.on, model.idle = seed % 2 == 0, False
    model.register_buffer("state", torch.zeros(SHAPE))
    for i, layer in enumerate(program.layers):
        model.add_module(f"layer{i}", layer)
    return model.eval()
