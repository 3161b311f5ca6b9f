"""One small model for each family of operators.

Run this file once for each new format version: it saves those that its folder lacks, each with an input
and its result. Saved files never change, since every later release must open them.
"""

import io
import sys
import zipfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

sys.path.insert(0, str(Path(__file__).parent.parent))

import jitquant
from agreement import AUTO, DYNAMIC, STATIC, Parts, batch_norm, compiled, conv, quantized
from encoders import Encoder, added, first, fused, sentences

FOLDER = Path(__file__).parent
VERSION = 2
FP16 = jitquant.float16_dynamic_qconfig


class Convolutional(Parts):
    def forward(self, x):
        y = self.pool(self.stem(x).relu())
        y = self.up((self.depthwise(y) + y).relu())
        return self.head(self.average(y + y).flatten(1))


class Recurrent(Parts):
    def forward(self, x):
        return self.cell(self.gru(self.lstm(x)[0])[0][-1])[0]


class Tables(Parts):
    def forward(self, ids):
        return self.out(self.tied(ids).mean(1) + self.words(ids).mean(1) + self.bag(ids))


class Elementwise(Parts):
    def forward(self, x):
        y = F.silu(self.stem(x))
        y = self.mix(y * torch.sigmoid(self.squeeze(y.mean([2, 3], keepdim=True))))
        y = torch.cat([self.norm(y).relu(), F.pad(F.hardswish(y), [1, 1, 1, 1])[:, :, 1:-1, 1:-1]], 1)
        return self.head(F.interpolate(self.groups(self.wide(y)), scale_factor=2.0, mode="bilinear"))


class Padded(Parts):
    def forward(self, ids):
        return self.encoder(ids, ids != 0)


def padded():
    return Padded(encoder=Encoder(first, added, fused)), torch.mul(*sentences())


def elementwise():
    convs = {
        "stem": conv(3, 4),
        "squeeze": conv(kernel=1),
        "mix": conv(kernel=1),
        "wide": conv(8),
        "head": conv(),
    }
    return Elementwise(norm=batch_norm(), groups=nn.GroupNorm(2, 4), **convs), torch.randn(2, 3, 6, 6)


def fitted():
    """The last sample is an outlier to calibration."""
    layers = conv(3, 8), nn.CELU(), conv(8, 8), nn.MaxPool2d(2), nn.ReLU6(), nn.AvgPool2d(2), conv(8, 2)
    return nn.Sequential(*layers), torch.randn(5, 3, 8, 8) * torch.tensor([1, 1, 1, 1, 30]).view(-1, 1, 1, 1)


def remainders():
    """The small layers keep theirs, for the last sample."""
    layers = conv(3, 2, 1), nn.ReLU(), conv(2, 2, groups=2), conv(2, 64, 5)
    return nn.Sequential(*layers), torch.randn(5, 3, 3, 3) * torch.tensor([1, 1, 1, 1, 30]).view(-1, 1, 1, 1)


def wide():
    return nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 64), nn.Linear(64, 2)), torch.randn(32, 128)


def winograd():
    return nn.Sequential(conv(3, 64, 1), nn.ReLU(), conv(64, 64), nn.ReLU(), conv(64, 1, 1)), torch.randn(
        2, 3, 24, 24
    )


def convolutional():
    layers = {"stem": conv(3, 8), "depthwise": conv(8, 8, groups=8), "up": nn.ConvTranspose2d(8, 4, 2, 2)}
    model = Convolutional(
        pool=nn.MaxPool2d(2), average=nn.AdaptiveAvgPool2d(2), head=nn.Linear(16, 3), **layers
    )
    return model, torch.randn(2, 3, 8, 8)


def transformer():
    return nn.Sequential(nn.TransformerEncoderLayer(64, 2, 16, batch_first=True)), torch.randn(2, 3, 64)


def recurrent():
    layers = {"lstm": nn.LSTM(4, 6, bidirectional=True), "gru": nn.GRU(12, 5), "cell": nn.LSTMCell(5, 3)}
    return Recurrent(**layers), torch.randn(3, 2, 4)


def tables():
    model = Tables(
        tied=nn.Embedding(9, 8), words=nn.Embedding(9, 8), bag=nn.EmbeddingBag(9, 8), out=nn.Linear(8, 9)
    )
    model.out.weight = model.tied.weight
    return model, torch.randint(9, (2, 3))


FAMILIES = {
    "static": (convolutional, {"": STATIC}),
    "elementwise": (elementwise, {"": STATIC}),
    "winograd": (winograd, {"": AUTO}),
    "fitted": (fitted, {"": AUTO}),
    "remainders": (remainders, {"": AUTO}),
    "seven_bits": (wide, {"": jitquant.QConfig(every_layer=True, tune_for="avx512_vnni")}),
    "by_sample": (convolutional, None),
    "dynamic": (transformer, {"": DYNAMIC}),
    "fp16": (transformer, {"": jitquant.float16_static_qconfig}),
    "padded": (padded, {"": DYNAMIC}),
    "recurrent": (recurrent, {"": DYNAMIC, "gru": FP16}),
    "tables": (tables, {"": DYNAMIC, "bag": jitquant.QConfig(embedding_bits=4)}),
}


def load(path):
    """The model, its input, and the result that it gave when it was saved."""
    files = {"example": ""}
    model = jitquant.load(path, _extra_files=files)
    return model, *torch.load(io.BytesIO(files["example"]))


def converted(model, x, qconfigs):
    """Without qconfigs it gets no data. A low target lets tuning take every layer."""
    if not qconfigs:
        return jitquant.quantize(model, qconfig_dict={"": AUTO})
    if qconfigs[""].tune_for:
        return jitquant.quantize(model, [x], qconfig_dict=qconfigs, min_sqnr_db=20)
    return quantized(model, x, qconfigs=qconfigs)


def save_missing():
    jitquant.numerics.winograd.NOISE_BUDGET = 1e9  # random weights would not earn that form
    jitquant.checking.tuning.LEAST_SAVING = 0  # nor would small layers be tuned
    for name, (build, qconfigs) in FAMILIES.items():
        path = FOLDER / f"v{VERSION}" / f"{name}.pt"
        if not path.exists():
            torch.manual_seed(0)
            model, x = build()
            model, example = converted(compiled(model), x, qconfigs), io.BytesIO()
            torch.save((x, model(x)), example)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(without_source_ranges(model, {"example": example.getvalue()}))


def without_source_ranges(model, extra_files):
    """They would put the paths of this checkout in the file."""
    whole, stripped = io.BytesIO(), io.BytesIO()
    jitquant.save(model, whole, extra_files)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(stripped, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(name, source.read(name))
    return stripped.getvalue()


if __name__ == "__main__":
    save_missing()
