"""Photographs and sentences, each split into a part to calibrate on and a part to test on."""

import dataclasses
import functools
import hashlib
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage
import torch
from PIL import Image, ImageOps
from torch import Tensor

BUNDLED = ["astronaut.png", "chelsea.png", "motorcycle_left.png", "coffee.png", "retina.jpg", "rocket.jpg"]
SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
IMAGES, SENTENCES = 64, 256  # in each part


def crops(paths: list[Path], count: int) -> Tensor:
    """The centre of each photograph, then other squares of them until there are `count`."""
    rng, squares = np.random.default_rng(0), []
    for i in range(count):
        image = ImageOps.exif_transpose(Image.open(paths[i % len(paths)])).convert("RGB")
        bleed, centre = (0.06, (0.5, 0.5)) if i < len(paths) else (rng.uniform(0, 0.3), tuple(rng.random(2)))
        squares.append(np.array(ImageOps.fit(image, (224, 224), bleed=bleed, centering=centre)))
    return torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2).contiguous() / 255


@dataclasses.dataclass
class Data:
    image_folder: Path | None
    text_file: Path | None

    @functools.cached_property
    def _image_paths(self) -> list[Path]:
        if self.image_folder is None:
            return [Path(skimage.data_dir) / name for name in BUNDLED]
        paths = sorted(p for p in self.image_folder.rglob("[!.]*") if p.suffix.lower() in SUFFIXES)
        if len(paths) < 2:
            raise SystemExit(f"{self.image_folder} must hold at least two images")
        return [paths[i] for i in np.random.default_rng(0).permutation(len(paths))]

    @functools.cached_property
    def images(self) -> tuple[Tensor, Tensor]:
        return crops(self._image_paths[0::2], IMAGES), crops(self._image_paths[1::2], IMAGES)

    @functools.cached_property
    def sentences(self) -> tuple[list[str], list[str]]:
        if self.text_file is None:
            lines = re.findall(r"[A-Z][a-z]+(?: [a-z,]+){6,}\.", " ".join(" ".join(topics.values()).split()))
        else:
            lines = [
                line for line in self.text_file.read_text(encoding="utf-8-sig").splitlines() if line.strip()
            ]
        if len(lines) < 16:
            raise SystemExit(f"{self.text_file} must hold at least 16 sentences")
        return lines[0::2][:SENTENCES], lines[1::2][:SENTENCES]

    @property
    def fingerprint(self) -> str:
        """The peers' calibrated models are cached under this."""
        files = [(str(path.resolve()), path.stat().st_mtime_ns) for path in self._image_paths]
        return hashlib.sha256(repr((files, self.sentences)).encode()).hexdigest()[:12]
