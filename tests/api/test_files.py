"""Saving over an older file."""

import pytest
import torch
from torch import nn

import jitquant


class Unsavable(nn.Module):
    @torch.jit.ignore
    def in_python(self, x):
        return x

    def forward(self, x):
        return self.in_python(x)


def test_a_failed_save_keeps_the_older_file(tmp_path):
    path = tmp_path / "model.pt"
    path.write_text("older")
    with pytest.raises(RuntimeError, match="in_python"):
        jitquant.save(jitquant.script(Unsavable()), path)
    assert path.read_text() == "older"
    assert list(tmp_path.iterdir()) == [path]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "model.pt"
    path.touch(0o600)
    jitquant.save(jitquant.script(nn.ReLU()), str(path))
    assert path.stat().st_mode & 0o777 == 0o600
    assert jitquant.load(path)(torch.tensor(-1.0)) == 0


def test_an_eager_module_and_a_folder_are_refused(tmp_path):
    with pytest.raises(TypeError, match=r"not a ReLU.*jitquant\.script"):
        jitquant.save(nn.ReLU(), tmp_path / "model.pt")
    with pytest.raises(IsADirectoryError, match="it is a folder"):
        jitquant.save(jitquant.script(nn.ReLU()), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_function_is_saved(tmp_path):
    jitquant.save(jitquant.trace(lambda x: x + 1, torch.zeros(1)), tmp_path / "function.pt")
    assert jitquant.load(tmp_path / "function.pt")(torch.ones(1)) == 2
