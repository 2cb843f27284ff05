"""A simulated GPU: tensors that say `cuda:0`, and keep real values on the CPU.

The product runs unchanged down its CUDA branches, under CUDA's autocast rules and the real
GradScaler. Mixing devices raises, memory runs out, and an asynchronous copy to the host arrives
only once it is waited for. Kernels, waits and live bytes are counted. There is no cuDNN, Triton or
caching allocator, and nothing runs in parallel, so memory is a floor and speed means nothing.
"""

import weakref
from collections import Counter
from functools import cache, partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")

_NO_KERNEL = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_SYNCHRONIZING = {
    "_local_scalar_dense",
    "is_nonzero",
    "equal",
    "nonzero",
    "masked_select",
    "nms",
    "_unique2",
}
_INDEXING = {"index", "index_put_", "index_put", "_index_put_impl_"}
# A GPU adds these up in float32, and rounds once.
_FLOAT32_ACCUMULATION = {
    "convolution",
    "convolution_backward",
    "mm",
    "addmm",
    "bmm",
    "native_batch_norm",
    "native_batch_norm_backward",
}


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, cpu_tensor):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            cpu_tensor.shape,
            cpu_tensor.stride(),
            cpu_tensor.storage_offset(),
            dtype=cpu_tensor.dtype,
            device=CUDA,
        )
        self.cpu_tensor = cpu_tensor
        return self

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        raise RuntimeError("a simulated tensor was used outside the simulation")

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        vars(copy).update(vars(self) | {"cpu_tensor": copy.cpu_tensor})
        return copy

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnCard({tuple(self.shape)}, {self.dtype})"


def tensors_in(tree):
    """This and `tree_map_only` run at every operation, and torch's own are many times slower."""
    if type(tree) in (tuple, list):
        return [tensor for part in tree for tensor in tensors_in(part)]
    if type(tree) is dict:
        return tensors_in(list(tree.values()))
    return [tree] if isinstance(tree, torch.Tensor) else []


def tree_map_only(kind, function, tree):
    if type(tree) in (tuple, list):
        return type(tree)([tree_map_only(kind, function, part) for part in tree])
    if type(tree) is dict:
        return {key: tree_map_only(kind, function, part) for key, part in tree.items()}
    return function(tree) if isinstance(tree, kind) else tree


class Card(TorchDispatchMode):
    def __init__(self, total):
        super().__init__()
        self.total, self.used, self.peak = total, 0, 0
        self.taken_by_others = 0
        self.launches, self.waits = Counter(), Counter()
        self.lost = False  # as after an illegal memory access
        self.stream, self.sync_debug_mode = "default", 0
        self.capturing = None  # the graph that is being recorded
        self.generator_stuck = False
        self.random_state = torch.Generator().manual_seed(0).get_state()
        self._live = set()  # addresses of the storages that count as used
        self._pinned = weakref.WeakSet()
        self._pending_copies = []  # asynchronous copies to the host

    @property
    def free(self):
        return self.total - self.taken_by_others - self.used

    def reserve(self, size, owner):
        """Count bytes as used for as long as their owner lives."""
        if size > self.free:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        self.used += size
        self.peak = max(self.peak, self.used)
        weakref.finalize(owner, self._release, size)

    def pin(self, tensor):
        self._pinned.add(tensor.untyped_storage())
        return tensor

    def synchronize(self, device=None):
        self.check_alive()
        if self.capturing:
            self.capturing.invalidated = True
            raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
        with _disable_current_modes():
            for copy, values in self._pending_copies:
                copy.untyped_storage().copy_(values.untyped_storage())
        self._pending_copies.clear()

    def check_alive(self):
        if self.lost:
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")

    def execute(self, op, args, kwargs):
        """Run an operation on CPU tensors, with a GPU's rounding and its own generator."""
        if torch.Tag.nondeterministic_seeded not in op.tags:
            return _compute(op, args, kwargs)
        if self.generator_stuck:
            raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
        host_state = torch.get_rng_state()
        torch.set_rng_state(self.random_state)
        try:
            return _compute(op, args, kwargs)
        finally:
            self.random_state = torch.get_rng_state()
            torch.set_rng_state(host_state)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), op.overloadpacket.__name__
        tensors, target_device = tensors_in((args, kwargs)), kwargs.get("device")
        on_card = [tensor for tensor in tensors if isinstance(tensor, OnCard)]
        on_host = [tensor for tensor in tensors if not isinstance(tensor, OnCard)]
        to_card = (
            bool(on_card) if target_device is None else torch.device(target_device).type == "cuda"
        )
        if not on_card and not to_card:
            return op(*args, **kwargs)
        self.check_alive()
        if _is_composite(op):
            with self:
                return op.decompose(*args, **kwargs)
        asynchronous = self._count_waits(name, args, kwargs, on_card, on_host, to_card)

        if target_device is not None:
            kwargs["device"] = CPU
        kwargs.pop("pin_memory", None)
        cpu_arguments = tree_map_only(OnCard, lambda tensor: tensor.cpu_tensor, (args, kwargs))
        if self.capturing and not op.is_view:
            out = self.capturing.record(op, *cpu_arguments, on_host)
        else:
            out = self.execute(op, *cpu_arguments)
            if not op.is_view and name not in _NO_KERNEL:
                self.launches[name] += 1
        if asynchronous and not to_card:
            return self._send_to_host(out)

        # An in-place operation must return the same object that it was given.
        given = {id(tensor.cpu_tensor): tensor for tensor in on_card}
        given |= {id(tensor): tensor for tensor in on_host}

        def wrapped(tensor):
            if id(tensor) in given and not op.is_view:
                return given[id(tensor)]
            return self._allocate(tensor) if to_card else tensor

        return tree_map_only(torch.Tensor, wrapped, out)

    def _count_waits(self, name, args, kwargs, on_card, on_host, to_card):
        """Returns whether this is an asynchronous copy between the host and the card."""
        is_copy = (name == "copy_" and on_host) or (name == "_to_copy" and to_card != bool(on_card))
        if is_copy:
            pinned = all(tensor.untyped_storage() in self._pinned for tensor in on_host)
            if pinned and (kwargs.get("non_blocking") or args[2:] == (True,)):
                return True
            self._wait("blocking copy")
        elif name in _INDEXING and isinstance(args[0], OnCard):
            indices = [index for index in args[1] if index is not None]
            unknown_count = any(i.dtype == torch.bool or not isinstance(i, OnCard) for i in indices)
            if unknown_count and (name == "index" or args[2].numel() > 1):
                self._wait(name)
        elif on_card and "device" not in kwargs and any(x.dim() and x.numel() for x in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        elif name in _SYNCHRONIZING:
            self._wait(name)
        return False

    def _wait(self, cause):
        if self.sync_debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        self.waits[cause] += 1
        self.synchronize()

    def _send_to_host(self, values):
        copy = self.pin(torch.empty_like(values))
        copy.untyped_storage().fill_(0xFF)  # NaN, until it arrives
        self._pending_copies.append((copy, values))
        return copy

    def _allocate(self, tensor):
        storage = tensor.untyped_storage()
        if storage._cdata not in self._live:
            self.reserve(storage.nbytes(), storage)
            self._live.add(storage._cdata)
            weakref.finalize(storage, self._live.discard, storage._cdata)
        return OnCard(tensor)

    def _release(self, size):
        self.used -= size


@cache
def _is_composite(op):
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has_kernel("CompositeImplicitAutograd") and not has_kernel("CUDA")


def _compute(op, args, kwargs):
    name = op.overloadpacket.__name__
    if name in _FLOAT32_ACCUMULATION and args[0].dtype == torch.float16:
        float32_args = tree_map_only(torch.Tensor, torch.Tensor.float, args)
        if "norm" not in name:
            return tree_map_only(torch.Tensor, torch.Tensor.half, op(*float32_args, **kwargs))
        out, *statistics = _compute(op, float32_args, kwargs)
        return out.half(), *statistics
    if name.startswith("native_batch_norm") and not args[0].is_contiguous():
        # The CPU's channels-last kernel is inaccurate.
        out, *statistics = op(*tree_map_only(torch.Tensor, torch.Tensor.contiguous, args), **kwargs)
        return torch.empty_like(args[0]).copy_(out), *statistics
    if name in ("_softmax", "_log_softmax") and args[2]:  # from float16 to float32
        return op(args[0].float(), args[1], False)
    if name in ("_softmax_backward_data", "_log_softmax_backward_data"):
        return op(*args[:3], args[0].dtype).to(args[3])
    return op(*args, **kwargs)
