"""The folders of src/ops depend one way."""

import re

from docs.pages import ROOT

OPS = ROOT / "src" / "ops"
SHARED = {"runtime", "weights"}
MAY_INCLUDE = {
    "runtime": set(),
    "weights": {"runtime"},
    "static": {"runtime"},
    "static/values": {"runtime"},
    "static/elementwise": {"runtime", "static/values"},
    "static/pixels": {"runtime", "static/values"},
    "static/norms": {"runtime", "static/values", "static/elementwise"},
    "static/layers": {*SHARED, "static/values", "static/elementwise"},
    "dynamic": SHARED,
    "training": {"runtime"},
}


def test_a_folder_includes_only_those_below_it():
    for file in OPS.rglob("*.*"):
        folder = file.parent.relative_to(OPS).as_posix()
        included = set(re.findall(r'#include "ops/(.*)/\w+\.h"', file.read_text()))
        assert included - {folder} <= MAY_INCLUDE[folder], file
