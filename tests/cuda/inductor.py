"""Inductor's CUDA code for the real step, built by Triton for a GPU that is not there.

    python -m tests.cuda.inductor resident|streamed|loss CAPABILITY [KEY=VALUE...]

Dynamo, AOTAutograd and inductor run on tensors with no data, shaped as for all of VisDrone.
`resident` and `streamed` are augmentation. The kernels are built and never launched.
It prints JSON, and needs a process of its own.
"""

import json
import re
import runpy
import sys
from ast import literal_eval
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import compile_fx, config
from torch._inductor.graph import GraphLowering
from torch._subclasses import FakeTensorMode
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from repro.augment.augmenter import INDUCTOR_OPTIONS, augment_pixels
from repro.detectors.base import autocast_loss
from repro.detectors.build import build_detector
from tests.cuda.card import CUDA
from tests.cuda.driver import no_driver
from tests.support import design

VISDRONE_BYTES, CAPACITY = 5_240_000_000, 16_384


def fake(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CUDA)


def augment_call(spec, pixel_bytes):
    batch, size = spec.settings.batch, spec.settings.imgsz
    with FakeTensorMode():
        table = [
            torch.empty(batch, 2, 2, 6, dtype=torch.int64, device=CUDA),
            torch.empty(batch, 2, dtype=torch.int64, device=CUDA),
            torch.empty(batch, 2, size, device=CUDA),
            torch.empty(batch, device=CUDA),
            torch.empty(batch, 3, device=CUDA),
        ]
        pixels = torch.empty(pixel_bytes, dtype=torch.uint8, device=CUDA)
    return augment_pixels, (pixels, table, torch.channels_last), INDUCTOR_OPTIONS


def loss_call(spec):
    batch, size = spec.settings.batch, spec.settings.imgsz
    detector = build_detector(spec, 10, 1000).to(memory_format=torch.channels_last)
    padding = detector.padding(CAPACITY, batch, size, size)
    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in detector.modules():
            for name, weight in module.named_parameters(recurse=False):
                module._parameters[name] = torch.nn.Parameter(fake(weight), weight.requires_grad)
            for name, buffer in module.named_buffers(recurse=False):
                module._buffers[name] = fake(buffer)
        images = torch.empty(batch, 3, size, size, device=CUDA, memory_format=torch.channels_last)
        targets = type(padding)(*map(fake, padding))
    return autocast_loss, (detector, images, targets, True), None


def generate(make_call, spec, capability):
    """The modules that inductor writes, and the bytes that it estimates their kernels move."""
    modules, traffic = [], []

    def keep(graph):
        modules.append(graph.codegen()[0].value)
        traffic.append(graph.count_bytes()[0])
        return SimpleNamespace(call=None, key="", __file__=__file__, runner=None)

    class GeneratedError(BaseException):
        """Stops `torch.compile` once the code is generated, since it cannot be run."""

    def backend(graph, inputs):
        compile_fx.compile_fx(graph, inputs, config_patches=options)
        raise GeneratedError

    properties = SimpleNamespace(
        name="Simulated GPU",
        gcnArchName="",
        major=capability // 10,
        minor=capability % 10,
        multi_processor_count=132 if capability >= 90 else 40,
        regs_per_multiprocessor=65536,
        max_threads_per_multi_processor=2048 if capability >= 90 else 1024,
        max_threads_per_block=1024,
        warp_size=32,
        total_memory=16 << 30,
        L2_cache_size=4 << 20,
        shared_memory_per_block_optin=65536,
        shared_memory_per_multiprocessor=65536,
    )
    stubs = {
        "get_device_properties": lambda *_: properties,
        "get_device_capability": lambda *_: (properties.major, properties.minor),
        "get_rng_state": lambda *_: torch.zeros(16, dtype=torch.uint8),
        "set_rng_state": lambda *_: None,
        "synchronize": lambda *_: None,
        "_exchange_device": lambda *_: 0,
        "_maybe_exchange_device": lambda *_: 0,
    }
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    with ExitStack() as stack:
        for context in (
            no_driver(stubs),
            patch.object(
                CudaInterface, "get_device_properties", staticmethod(lambda *_: properties)
            ),
            patch.object(FakeTensorMode, "avoid_device_init", True),
            patch.object(GraphLowering, "compile_to_module", keep),
            patch("torch._inductor.output_code.CompiledFxGraph.post_compile"),
            config.patch(
                force_disable_caches=True, joint_graph_constant_folding=False, shape_padding=False
            ),
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
        ):
            stack.enter_context(context)
        function, arguments, options = make_call(spec)
        with suppress(GeneratedError):
            torch.compile(function, backend=backend, fullgraph=True, dynamic=False)(*arguments)
    return modules, sum(traffic)


def build(module, capability):
    """Take each Triton kernel of a module to a cubin. Returns how many there are."""
    kernels = re.findall(r"async_compile\.triton\('(\w+)', '''(.*?)'''", module, re.S)
    with TemporaryDirectory() as folder:
        for number, (name, source) in enumerate(kernels):
            signature = literal_eval(re.search(r"'signature': (\{.*?\})", source)[1])
            bare = re.sub(r"@triton_heuristics\..*?\n\)\n(?=@triton\.jit)", "", source, flags=re.S)
            # Triton reads a kernel's source from its file.
            file = Path(folder, f"kernel{number}.py")
            file.write_text(bare.replace("triton_helpers.set_driver_to_gpu()", ""))
            blocks = {key: 32 for key, kind in signature.items() if kind == "constexpr"}
            kernel = ASTSource(runpy.run_path(str(file))[name], signature, blocks)
            assert triton.compile(kernel, target=GPUTarget("cuda", capability, 32)).asm["cubin"]
    return len(kernels)


# Inductor counts a buffer that is read through indices as read whole, so only for `streamed` is
# its figure near the truth. The kernels differ only in the width of their indices.
CALLS = {
    "resident": partial(augment_call, pixel_bytes=VISDRONE_BYTES),
    "streamed": partial(augment_call, pixel_bytes=16 * 4 * 640 * 640 * 3),
    "loss": loss_call,
}

if __name__ == "__main__":
    part, capability, spec = sys.argv[1], int(sys.argv[2]), design(*sys.argv[3:])
    modules, moved = generate(CALLS[part], spec, capability)
    built = sum(build(module, capability) for module in modules)
    print(json.dumps({"modules": len(modules), "kernels": built, "gb_moved": moved / 1e9}))
