"""Fixtures of the PyTorch front end's tests."""

import pytest

import eqsat_tensor as et


@pytest.fixture
def built(monkeypatch):
    """Makes `torch.compile` skip the search, and turns gradients off. Lists each program with its updates."""
    import torch

    programs = []

    def build(program, target, updates, **_):
        programs.append((program, updates))
        return et.compile(program, target, updates=updates)

    monkeypatch.setattr("eqsat_tensor.frontends.torch.running.build", build)
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield programs
