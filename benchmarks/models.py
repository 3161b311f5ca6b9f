"""Float models with public pretrained weights, written so that they need only torch to run."""

import itertools

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn


def conv(cin: int, cout: int, k: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(cin, cout, k, stride, k // 2, groups=groups, bias=False)


def pretrained(model: nn.Module, repo: str) -> nn.Module:
    model.load_state_dict(load_file(hf_hub_download(repo, "model.safetensors")))
    return model.eval()


class Residual(nn.Module):
    """A ResNet block: two 3x3 convolutions, or a 1x1-3x3-1x1 bottleneck."""

    def __init__(self, cin: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        cout = width * 4 if bottleneck else width
        self.conv1 = conv(cin, width, 1) if bottleneck else conv(cin, width, 3, stride)
        self.conv2 = conv(width, width, 3, stride if bottleneck else 1)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.act1, self.act3 = nn.ReLU(inplace=True), nn.ReLU(inplace=True)
        self.act2 = nn.ReLU(inplace=True) if bottleneck else nn.Identity()
        self.conv3 = conv(width, cout, 1) if bottleneck else nn.Identity()
        self.bn3 = nn.BatchNorm2d(cout) if bottleneck else nn.Identity()
        reshapes = stride != 1 or cin != cout
        self.downsample = (
            nn.Sequential(conv(cin, cout, 1, stride), nn.BatchNorm2d(cout)) if reshapes else nn.Identity()
        )

    def forward(self, x: Tensor) -> Tensor:
        y = self.act1(self.bn1(self.conv1(x)))
        y = self.act2(self.bn2(self.conv2(y)))
        y = self.bn3(self.conv3(y))
        y += self.downsample(x)
        return self.act3(y)


class ResNet(nn.Module):
    def __init__(self, depths: tuple[int, ...], bottleneck: bool) -> None:
        super().__init__()
        self.conv1, self.bn1, self.act1 = conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU(inplace=True)
        self.maxpool, self.pool = nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(1)
        cin = 64
        for stage, depth in enumerate(depths):
            width, blocks = 64 << stage, []
            for i in range(depth):
                blocks.append(Residual(cin, width, 2 if stage and not i else 1, bottleneck))
                cin = width * 4 if bottleneck else width
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(cin, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.act1(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.pool(x), 1))


class Separable(nn.Module):
    def __init__(self, cin: int, cout: int) -> None:
        super().__init__()
        self.conv_dw, self.bn1, self.act = conv(cin, cin, 3, groups=cin), nn.BatchNorm2d(cin), nn.ReLU6()
        self.conv_pw, self.bn2 = conv(cin, cout, 1), nn.BatchNorm2d(cout)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn2(self.conv_pw(self.act(self.bn1(self.conv_dw(x)))))


class InvertedResidual(nn.Module):
    def __init__(self, cin: int, cout: int, stride: int) -> None:
        super().__init__()
        mid = cin * 6
        self.conv_pw, self.bn1, self.act1 = conv(cin, mid, 1), nn.BatchNorm2d(mid), nn.ReLU6()
        self.conv_dw, self.bn2, self.act2 = conv(mid, mid, 3, stride, mid), nn.BatchNorm2d(mid), nn.ReLU6()
        self.conv_pwl, self.bn3 = conv(mid, cout, 1), nn.BatchNorm2d(cout)
        self.skip = stride == 1 and cin == cout

    def forward(self, x: Tensor) -> Tensor:
        y = self.act1(self.bn1(self.conv_pw(x)))
        y = self.act2(self.bn2(self.conv_dw(y)))
        y = self.bn3(self.conv_pwl(y))
        return x + y if self.skip else y


class MobileNetV2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_stem, self.bn1, self.act1 = conv(3, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU6()
        stages, cin = [nn.Sequential(Separable(32, 16))], 16
        for cout, depth, stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
            rest = [InvertedResidual(cout, cout, 1) for _ in range(depth - 1)]
            stages.append(nn.Sequential(InvertedResidual(cin, cout, stride), *rest))
            cin = cout
        self.blocks = nn.Sequential(*stages)
        self.conv_head, self.bn2, self.act2 = conv(cin, 1280, 1), nn.BatchNorm2d(1280), nn.ReLU6()
        self.pool, self.classifier = nn.AdaptiveAvgPool2d(1), nn.Linear(1280, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.act1(self.bn1(self.conv_stem(x))))
        return self.classifier(torch.flatten(self.pool(self.act2(self.bn2(self.conv_head(x)))), 1))


class TextModel(nn.Module):
    """A Hugging Face text model as tensors in, first tensor out."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.inner(input_ids=ids, attention_mask=mask)[0]


class SentenceModel(TextModel):
    """The mean of each sentence's real tokens."""

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        tokens = super().forward(ids, mask)
        return (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp_min(1)


class ImageModel(nn.Module):
    """A Hugging Face image model as a tensor in, first tensor out."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, pixels: Tensor) -> Tensor:
        return self.inner(pixels)[0]


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(256, 512, 2, batch_first=True), nn.Linear(512, 128)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0])


def mlp(*widths: int) -> nn.Module:
    layers: list[nn.Module] = []
    for cin, cout in itertools.pairwise(widths):
        layers += [nn.Linear(cin, cout), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
