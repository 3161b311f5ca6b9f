"""Quantize a pretrained ResNet-18 on photographs, save and reload it, and compare it with float."""

import argparse
import warnings
from pathlib import Path

import numpy as np
import skimage
import torch
import transformers
from PIL import Image, ImageOps
from reporting import print_comparison, sqnr_db
from torch import Tensor, nn

import jitquant

BUNDLED = ["astronaut.png", "chelsea.png", "motorcycle_left.png", "coffee.png", "camera.png", "rocket.jpg"]
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
MAX_PHOTOGRAPHS = 128


class Classifier(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.inner = transformers.AutoModelForImageClassification.from_pretrained(name)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.inner(pixels).logits


def crops(path: Path) -> Tensor:
    """Three squares along the photograph, and their mirror images."""
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    squares = [np.array(ImageOps.fit(image, (224, 224), bleed=0.05, centering=(x, x))) for x in (0, 0.5, 1)]
    pixels = ((torch.from_numpy(np.stack(squares)) / 255 - MEAN) / STD).permute(0, 3, 1, 2)
    return torch.cat([pixels, pixels.flip(3)]).contiguous()


def photographs(folder: Path | None) -> list[Path]:
    if folder is None:
        return [Path(skimage.data_dir) / name for name in BUNDLED]
    suffixes = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    paths = sorted(p for p in folder.rglob("[!.]*") if p.suffix.lower() in suffixes)
    if len(paths) < 2:
        raise SystemExit(f"{folder} must hold at least two images, to calibrate on and to test on")
    if len(paths) > MAX_PHOTOGRAPHS:
        print(f"Using the first {MAX_PHOTOGRAPHS} of {len(paths)} images")
    return paths[:MAX_PHOTOGRAPHS]


def calibrate(model: nn.Module, batches: list[Tensor]) -> None:
    for batch in batches:
        model(batch)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, metavar="DIR", help="default: those that scikit-image ships")
    parser.add_argument("--model", default="microsoft/resnet-18", help="a classifier on the Hugging Face hub")
    args = parser.parse_args()

    # The model checks its number of channels, which is the same for every input.
    warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)
    batches = [crops(path) for path in photographs(args.images)]
    calibration, test = batches[0::2], batches[1::2]
    model = jitquant.trace(Classifier(args.model).eval(), calibration[0])
    quantized = jitquant.quantize_jit(model, {"": jitquant.default_qconfig}, calibrate, [calibration])

    loaded = print_comparison(model, quantized, (test[0][:1],))
    want, got = (torch.cat([run(batch) for batch in test]) for run in (model, loaded))
    agreeing = int((want.argmax(1) == got.argmax(1)).sum())
    print(
        f"Same top class as float on {agreeing} of {len(want)} held-out crops, at {sqnr_db(want, got):.1f} dB"
    )


if __name__ == "__main__":
    main()
