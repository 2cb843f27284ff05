"""Channels-last and our CPU batch norm must not change what a user's module computes."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from repro.detectors.build import build_detector, noise_images
from repro.devices.cpu.norm import BatchNorm, LeanConv, use_cpu_norms
from repro.devices.layout import is_marked
from repro.devices.tuning import move_module
from repro.inference.onnx import write_onnx
from repro.inference.reparameterize import reparameterized
from repro.models.layer_builder import build_layer_network
from repro.models.stock import Conv, ultralytics_attribute
from tests.oracle import CPU
from tests.support import design
from tests.users_models import AWKWARD, users_model

CHANNELS_LAST = torch.channels_last


def step(module, x):
    """The output, the gradients and the running statistics."""
    torch.manual_seed(0)
    output = module(x)
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(output.sin().mean(), weights, materialize_grads=True)
    return output, gradients, list(module.buffers())


def test_only_the_module_that_views_is_kept_contiguous_and_nothing_else_changes(tmp_path):
    spec = design(*users_model(tmp_path, **AWKWARD))
    torch.manual_seed(0)
    ours, draw = build_detector(spec, 2).network, torch.rand(())
    torch.manual_seed(0)
    plain = build_layer_network(spec, 2)
    assert draw == torch.rand(())
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=0, rtol=0)

    ours, images = move_module(deepcopy(ours), CPU), noise_images(2, (128, 192))
    assert [name for name, module in ours.named_modules() if is_marked(module)] == ["model.3"]
    assert ours.model[3].conv.conv.weight.is_contiguous()
    expected = step(plain, images.contiguous())
    torch.testing.assert_close(step(ours, images), expected, atol=2e-3, rtol=1e-2)
    assert ours.model[4](torch.ones(2, 16, 8, 8)).is_contiguous(memory_format=CHANNELS_LAST)


def test_a_blocks_own_fusing_may_view_its_weights(tmp_path):
    method = "def fused(self): self.conv.conv.weight.view(16, -1); return self.conv"
    network = build_detector(design(*users_model(tmp_path, method=method)), 2).network
    assert type(reparameterized(move_module(network, CPU)).model[3]) is Conv


def test_a_marked_module_is_exported(tmp_path):
    pytest.importorskip("onnxruntime")
    network = build_detector(design(*users_model(tmp_path, **AWKWARD)), 2).network
    write_onnx(move_module(network, CPU), ["car", "bus"], 64, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size


def test_a_view_in_a_module_whose_forward_is_called_directly_marks_its_caller(tmp_path):
    inner = "class Inner(nn.Module): forward = lambda self, x: x.view(len(x), -1).view(x.shape)"
    row = users_model(tmp_path, "self.inner = self.Inner()", "return self.inner.forward(x)", inner)
    network = move_module(build_detector(design(*row), 2).network, CPU)
    assert network(noise_images(2, (64, 64))).isfinite().all()


def test_norms_keep_their_attributes_hooks_and_ties():
    conv, calls = Conv(4, 4), []
    conv.note, conv.bn.weight.requires_grad = "mine", False
    conv.bn.register_forward_hook(lambda *_: calls.append(1))
    network = nn.Sequential(conv, nn.Sequential(conv))
    use_cpu_norms(network)
    network(torch.ones(2, 4, 8, 8))
    assert network[0] is network[1][0] is conv
    assert (type(conv), type(conv.bn)) == (LeanConv, BatchNorm)
    assert (conv.note, conv.bn.weight.requires_grad, len(calls)) == ("mine", False, 2)


def test_a_users_module_finds_the_types_that_it_made_and_still_gets_our_norm(tmp_path):
    forward = "assert (type(self.conv), type(self.conv.bn)) == (Conv, nn.BatchNorm2d); "
    row = users_model(tmp_path, forward=forward + "return self.conv(x)")
    block = deepcopy(move_module(build_detector(design(*row), 2).network, CPU).model[3])
    assert "_BatchNormFunction" in block(torch.randn(2, 16, 64, 64)).grad_fn.name()
    assert block.conv.bn.num_batches_tracked == 1


class InPlace(nn.Module):
    def forward(self, x):
        x += 1
        return x.mul_(-2).relu_()


def changed(**children):
    def change(conv):
        for name, child in children.items():
            setattr(conv, name, deepcopy(child))

    return change


@pytest.mark.parametrize(
    "change",
    [
        changed(),
        changed(act=nn.Hardswish()),
        changed(bn=nn.Identity()),
        changed(bn=nn.BatchNorm2d(8)),
        lambda conv: conv.bn.register_forward_hook(lambda module, inputs, output: output + 1),
        lambda conv: conv.bn.eval(),
    ],
    ids=["as-built", "act", "no-norm", "new-norm", "hook", "frozen"],
)
@pytest.mark.parametrize("name", ["Conv", "DWConv"])
def test_a_lean_conv_follows_later_changes_and_its_output_may_be_overwritten(name, change):
    torch.manual_seed(0)
    plain = nn.Sequential(ultralytics_attribute(f"nn.modules.{name}")(8, 8, 3), InPlace())
    plain[0].bn.bias.data -= 1
    ours, x = deepcopy(plain), torch.randn(2, 8, 48, 64)
    use_cpu_norms(ours)
    assert "_BatchNormFunction" in move_module(deepcopy(ours), CPU)[0](x).grad_fn.name()
    for network in (plain, ours):
        change(network[0])
    torch.testing.assert_close(
        step(move_module(ours, CPU), x), step(plain, x), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize(
    "strided",
    [
        lambda x: x.transpose(2, 3),
        lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
        lambda x: x.repeat(1, 2, 1, 1).contiguous(memory_format=CHANNELS_LAST)[:, :4],
        lambda x: x[..., ::2],
        lambda x: x[:1].expand(2, -1, -1, -1),
        lambda x: x.flatten(2).transpose(1, 2).contiguous().transpose(1, 2)[..., None],
    ],
    ids=["transposed", "channels-first", "chunk", "every-other", "expanded", "tokens"],
)
def test_our_batch_norm_takes_any_strides(strided):
    x, upstream = torch.randn(2, 2, 4, 64, 96, generator=torch.Generator().manual_seed(0))
    results = []
    for norm, layout in ((nn.BatchNorm2d(4), torch.Tensor.contiguous), (BatchNorm(4), lambda x: x)):
        output = norm(layout(strided(x.requires_grad_())))
        gradients = torch.autograd.grad(output, [x, *norm.parameters()], layout(strided(upstream)))
        results.append((output, gradients, norm.state_dict()))
    assert "_BatchNormFunction" in output.grad_fn.name()
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)
