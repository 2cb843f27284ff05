"""The patches that give torch the simulated GPU. It needs Linux and a CUDA build of torch."""

import ctypes
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from repro.devices import cuda_graph
from tests.cuda.card import CPU, CUDA, Card
from tests.cuda.graph import Graph

CAN_SIMULATE = sys.platform == "linux" and torch.version.cuda and not torch.cuda.device_count()


@contextmanager
def simulated_cuda(total=12e9):
    """A GPU with `total` bytes. `torch.compile` cannot run on it, so compiling is a no-op."""
    card = Card(total)
    with (
        no_driver(_stubs(card)),
        patch.object(cuda_graph, "compiled", lambda function, options=None: function),
        patch.object(torch._C, "_InferenceMode", lambda mode: torch.no_grad()),
        torch.backends.cudnn.flags(enabled=False, allow_tf32=True),
        _Literals(card),
        card,
    ):
        yield card


@contextmanager
def no_driver(stubs):
    """Replace `torch.cuda`'s functions with `stubs`, and with a few that every caller needs."""
    torch._C._ensureCUDADeviceGuardSet()
    common_stubs = {
        "init": lambda: None,
        "_lazy_init": lambda: None,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "set_device": lambda device: None,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: "Simulated GPU",
        "is_current_stream_capturing": lambda: False,
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **common_stubs | stubs))
        stack.enter_context(patch("torch.accelerator.current_accelerator", lambda *_, **__: None))
        stack.enter_context(patch("torch.__future__._overwrite_module_params_on_conversion", True))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(_context_claimed())
        yield


def _stubs(card):
    @contextmanager
    def stream(chosen):
        outer, card.stream = card.stream, chosen
        try:
            yield
        finally:
            card.stream = outer

    def seed(number):
        card.random_state = torch.Generator().manual_seed(number).get_state()

    def peak(device=None):
        return card.peak

    def used(device=None):
        return card.used

    return {
        "get_device_capability": lambda device=None: (8, 6),
        "get_device_properties": lambda device=None: SimpleNamespace(
            name="Simulated GPU", total_memory=card.total
        ),
        "synchronize": card.synchronize,
        "Event": lambda: SimpleNamespace(record=lambda: None, synchronize=card.synchronize),
        "Stream": lambda device=None: "side",
        "stream": stream,
        "CUDAGraph": lambda: Graph(card),
        "graph": lambda graph, stream, capture_error_mode: graph.capture(stream),
        "get_sync_debug_mode": lambda: card.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(card, "sync_debug_mode", mode),
        "manual_seed_all": seed,
        "empty_cache": lambda: None,
        "mem_get_info": lambda device=None: (card.free, card.total),
        "memory_allocated": used,
        "memory_reserved": used,
        "max_memory_allocated": peak,
        "max_memory_reserved": peak,
        "reset_peak_memory_stats": lambda device=None: setattr(card, "peak", card.used),
    }


class _Literals(TorchFunctionMode):
    """Pinning, and tensors made from Python's lists, go to the driver before any dispatch."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.pin_memory:
            return self.card.pin(args[0].clone())
        if kwargs.pop("pin_memory", False):
            return self.card.pin(function(*args, **kwargs))
        if function is torch.Tensor.__getitem__ and isinstance(args[1], list):
            return function(args[0], torch.tensor(args[1]))
        is_literal = function in (torch.tensor, torch.as_tensor) and not torch.is_tensor(args[0])
        if is_literal and "cuda" in str(kwargs.get("device")):
            return function(*args, **kwargs | {"device": CPU}).to(CUDA)
        return function(*args, **kwargs)


@contextmanager
def _context_claimed():
    """`backward()` asks the driver whether the GPU has a context. Make the answer yes.

    It is the fifth virtual method of torch's CUDA hooks: see AcceleratorHooksInterface.h.
    """
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"))
    get_hooks = library._ZN2at6detail12getCUDAHooksEv
    get_hooks.restype = ctypes.POINTER(ctypes.c_void_p)
    hooks = get_hooks()
    real_table, header = hooks[0], 2 * 8
    table = (ctypes.c_void_p * 96).from_buffer_copy(ctypes.string_at(real_table - header, 96 * 8))
    always_true = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_int8)(lambda *_: True)
    table[2 + 4] = ctypes.cast(always_true, ctypes.c_void_p)
    hooks[0] = ctypes.addressof(table) + header
    try:
        yield
    finally:
        hooks[0] = real_table
