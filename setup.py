"""What pyproject.toml cannot state: the CMake build, and the torch series that it binds the package to."""

import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

from build_backend import find_torch, torch_requirement

ROOT = Path(__file__).resolve().parent


class CMakeBuild(build_ext):
    def run(self) -> None:
        torch = find_torch()
        if torch is None:
            sys.exit("a build without isolation needs torch. Install it first.")
        # An editable install shares its objects with the Makefile, so that nothing is compiled twice.
        folder = str(
            Path(ROOT / "build" if self.inplace else self.build_temp, f"torch-{torch.version.public}")
        )
        definitions = {
            "Python_EXECUTABLE": sys.executable,
            "JITQUANT_TORCH_DIR": torch.folder,
            "JITQUANT_PACKAGE_DIR": Path(self.get_ext_fullpath("jitquant._C")).resolve().parent,
            "JITQUANT_UNITY_BUILD": "ON",
            # CMake would remember that of an earlier build, which pip has removed since.
            "CMAKE_MAKE_PROGRAM": shutil.which("ninja") or "ninja",
        }
        options = [f"-D{name}={value}" for name, value in definitions.items()]
        self.spawn(["cmake", "-S", str(ROOT), "-B", folder, "-G", "Ninja", *options])
        self.spawn(["cmake", "--build", folder, "--target", "_C"])


setup(
    install_requires=[torch_requirement(), "click>=8.2", "jinja2", "numpy", "rich", "safetensors", "tqdm"],
    ext_modules=[Extension("jitquant._C", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
)
