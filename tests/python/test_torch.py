"""A module is exported for the user, and computes on the chip what it does in PyTorch."""

import numpy as np
import pimc
import pytest
import torch
from torch import nn


@pytest.fixture
def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(64, 3))


def test_a_module_is_compiled_as_it_evaluates_and_left_as_it_was(network, capfd):
    images = torch.randn(5, 2, 6, 6, requires_grad=True)
    network[2].eval()
    bundle = pimc.compile(network, example=images[:1])
    assert [part.training for part in network] == [True, True, False, True, True, True]
    assert network[1].num_batches_tracked == 0
    assert capfd.readouterr() == ("", "")
    expected = network.eval()(images).detach()
    np.testing.assert_allclose(bundle.run({"input": images})["output"], expected, atol=1e-5)
    np.testing.assert_allclose(bundle.run(images.bfloat16())["output"], expected, atol=0.05)
    assert bundle.verify()["error"] < 1e-4


def test_the_first_sample_is_the_example_by_default(network):
    samples = np.random.default_rng(0).normal(size=(8, 2, 6, 6))
    (row,) = pimc.sweep(network, calibrate=samples, cores=[2])
    assert (row["model"], row["status"], row["numerics"]) == ("Sequential", "ok", "int8")
    with pytest.raises(pimc.UsageError, match="example="):
        pimc.compile(network)
    with pytest.raises(pimc.UsageError, match="does not run on its example"):
        pimc.compile(network, example=torch.zeros(1, 3, 6, 6))


class TwoWays(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, left, right):
        return {"sum": self.linear(left) + right, "product": left * right}


@pytest.mark.parametrize("form", [dict, lambda named: tuple(named.values())])
def test_inputs_and_outputs_keep_their_names(form):
    module = TwoWays()
    inputs = {"left": torch.randn(1, 4), "right": torch.randn(1, 4)}
    outputs = pimc.compile(module, example=form(inputs)).run(inputs)
    for name, expected in module(**inputs).items():
        np.testing.assert_allclose(outputs[name], expected.detach(), atol=1e-5)


class Careless(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 3)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        if not torch.compiler.is_compiling():
            self.calls += 1
        x /= 2
        return {"x": self.conv(x), "absent": None, "parts": (x + 1, x + 2)}


def test_a_module_that_writes_in_place_changes_nothing_of_the_users():
    module = Careless()
    samples = torch.rand(4, 1, 4, 4)
    before = samples.clone()
    outputs = pimc.compile(module, calibrate=samples).run(samples)
    assert torch.equal(samples, before) and module.calls == 0
    assert set(outputs) == {"x_out", "parts_0", "parts_1"}
    np.testing.assert_allclose(outputs["parts_1"], before / 2 + 2, atol=0.02)


WHOLE = np.random.default_rng(0).integers(0, 9, (4, 2, 6, 6))


@pytest.mark.parametrize(
    "samples", [WHOLE[:, None].astype(">f4"), {"input": WHOLE.astype("u1")}, WHOLE.tolist()]
)
def test_any_form_of_samples_gives_the_example(network, samples):
    assert pimc.compile(network, calibrate=samples).run(WHOLE)["output"].shape == (4, 3)
