"""Builds the runtime library and the Python module with CMake. Everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent


class CMakeBuild(build_ext):
    def run(self) -> None:
        package = Path(self.get_ext_fullpath("jitquant._C")).resolve().parent
        # An editable install shares its objects with the Makefile, so that nothing is compiled twice.
        folder = str(ROOT / "build" / "cmake" if self.inplace else Path(self.build_temp).resolve())
        definitions = [f"-DPython_EXECUTABLE={sys.executable}", f"-DJITQUANT_PACKAGE_DIR={package}"]
        self.spawn(["cmake", "-S", str(ROOT), "-B", folder, "-G", "Ninja", *definitions])
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count() or 1))
        self.spawn(["cmake", "--build", folder, "--target", "_C", "--parallel", jobs])


setup(ext_modules=[Extension("jitquant._C", sources=[])], cmdclass={"build_ext": CMakeBuild})
