"""What is measured: a float model, calibration batches, test batches and the shapes to time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import transformers
from inputs import Data
from torch import Tensor, nn

import models

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Inputs = tuple[Tensor, ...]
Norm = tuple[tuple[float, ...], tuple[float, ...]]


@dataclass
class Workload:
    model: nn.Module
    calibration: list[Inputs]
    test: list[Inputs]
    timed: dict[str, Inputs]
    traced: bool = False
    transformer: bool = False

    def scripted(self) -> torch.jit.ScriptModule:
        return (
            torch.jit.trace(self.model, self.calibration[0]) if self.traced else torch.jit.script(self.model)
        )


def batches(*columns: Tensor, size: int = 8) -> list[Inputs]:
    return [tuple(c[i : i + size] for c in columns) for i in range(0, len(columns[0]) - size + 1, size)]


def vision(
    model: nn.Module, data: Data, sizes: tuple[int, ...] = (1,), norm: Norm = IMAGENET, **flags: bool
) -> Workload:
    mean, deviation = (torch.tensor(values).view(3, 1, 1) for values in norm)
    calibration, test = ((pixels - mean) / deviation for pixels in data.images)
    return Workload(
        model.eval(), batches(calibration), batches(test), {f"{n}x224": (test[:n],) for n in sizes}, **flags
    )


def text(repo: str, head: type, data: Data, shapes: list[tuple[int, int]]) -> Workload:
    tokenizer = transformers.AutoTokenizer.from_pretrained(repo)
    calibration, test = data.sentences

    def encode(sentences: list[str], length: int) -> Inputs:
        out = tokenizer(
            sentences, padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return out["input_ids"], out["attention_mask"]

    # Timed inputs are full: no padding for an engine to skip.
    timed = {f"{n}x{t}": encode([" ".join((test * 5)[i : i + 40]) for i in range(n)], t) for n, t in shapes}
    model = models.TextModel(head.from_pretrained(repo)).eval()
    return Workload(
        model,
        batches(*encode(calibration, 48)),
        batches(*encode(test, 48)),
        timed,
        traced=True,
        transformer=True,
    )


def ragged(work: Workload, wrapper: type[models.TextModel]) -> Workload:
    """Times 32 sentences as they come, padded to the longest."""
    ids, mask = (torch.cat(column) for column in zip(*work.test[:4], strict=True))
    longest = int(mask.sum(1).max())
    timed = {"32 sentences": (ids[:, :longest].contiguous(), mask[:, :longest].contiguous())}
    return replace(work, model=wrapper(work.model.inner).eval(), timed=timed)


def synthetic(make: Callable[[], nn.Module], shape: tuple[int, ...], sizes: tuple[int, ...]) -> Workload:
    torch.manual_seed(0)
    model, x = make().eval(), torch.randn(256, *shape)
    return Workload(model, batches(x[:128]), batches(x[128:]), {f"batch{n}": (x[-n:],) for n in sizes})


def hub_vision(
    repo: str, data: Data, sizes: tuple[int, ...] = (1,), norm: Norm = IMAGENET, transformer: bool = False
) -> Workload:
    inner = transformers.AutoModelForImageClassification.from_pretrained(repo)
    return vision(models.ImageModel(inner), data, sizes, norm, traced=True, transformer=transformer)


def resnet(depths: tuple[int, ...], bottleneck: bool, repo: str) -> nn.Module:
    return models.pretrained(models.ResNet(depths, bottleneck), repo)


WORKLOADS: dict[str, Callable[[Data], Workload]] = {
    "resnet18": lambda data: vision(resnet((2, 2, 2, 2), False, "timm/resnet18.a1_in1k"), data, (1, 8)),
    "resnet50": lambda data: vision(resnet((3, 4, 6, 3), True, "timm/resnet50.a1_in1k"), data),
    "mobilenetv2": lambda data: vision(
        models.pretrained(models.MobileNetV2(), "timm/mobilenetv2_100.ra_in1k"), data, (1, 8)
    ),
    "distilbert": lambda data: text(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        transformers.AutoModelForSequenceClassification,
        data,
        [(1, 16), (1, 128)],
    ),
    "minilm": lambda data: text(
        "sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel, data, [(1, 16), (8, 64)]
    ),
    "vit": lambda data: hub_vision(
        "google/vit-base-patch16-224", data, norm=((0.5,) * 3,) * 2, transformer=True
    ),
    "lstm": lambda data: synthetic(models.Recurrent, (64, 256), (1, 16)),
    "mlp": lambda data: synthetic(lambda: models.mlp(512, 1024, 512, 256, 16), (512,), (1, 64)),
}
# Further models and sizes, which run only when named.
EXTRA: dict[str, Callable[[Data], Workload]] = {
    "distilbert-ragged": lambda data: ragged(WORKLOADS["distilbert"](data), models.TextModel),
    "minilm-ragged": lambda data: ragged(WORKLOADS["minilm"](data), models.SentenceModel),
    "resnet50-hub": lambda data: hub_vision("microsoft/resnet-50", data, (3,)),
    "e5-small": lambda data: text("intfloat/e5-small-v2", transformers.AutoModel, data, [(3, 37)]),
    "mpnet": lambda data: text(
        "sentence-transformers/all-mpnet-base-v2", transformers.AutoModel, data, [(2, 90)]
    ),
    "bert-ner": lambda data: text(
        "dslim/bert-base-NER", transformers.AutoModelForTokenClassification, data, [(1, 300)]
    ),
}
