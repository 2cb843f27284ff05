"""A simulated CUDA graph: the recorded operations, replayed on the same memory with no Python.

As on a GPU, a capture has no effect, Python numbers are frozen, outputs are overwritten, an input
that was replaced is not seen, and one that was freed is a fatal error.
"""

import weakref
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import _disable_current_modes

from tests.cuda.card import tensors_in, tree_map_only


@dataclass(frozen=True)
class Address:
    block: int  # an index into the graph's blocks of memory
    dtype: torch.dtype
    geometry: tuple  # offset, shape and strides


class Graph:
    def __init__(self, card):
        self.card, self.invalidated = card, False
        self._calls = []
        self._blocks = []  # weak references to storages
        self._block_at = {}  # by the storage's address
        self._last_use = {}
        self._allocated = []  # blocks that the capture allocated
        self._original_contents = {}  # of the blocks that the capture changed

    @contextmanager
    def capture(self, stream):
        """As `torch.cuda.graph`, down to what a broken capture leaves behind."""
        card = self.card
        card.synchronize()
        outer_stream = card.stream
        card.stream, card.capturing = stream, self
        used, peak, random_state = card.used, card.peak, card.random_state
        card.peak, card.generator_stuck = used, False
        try:
            yield
        finally:
            card.capturing, card.random_state = None, random_state
            pool = card.peak - card.used
            card.peak = max(peak, card.peak)
            self._undo()
            if self.invalidated:
                card.generator_stuck = True
                raise RuntimeError("CUDA error: operation failed due to a previous error")
            card.stream = outer_stream
        card.reserve(pool, self)

    def record(self, op, args, kwargs, on_host):
        frozen = {id(tensor) for tensor in on_host}
        inputs = tree_map_only(
            torch.Tensor,
            lambda tensor: tensor.clone() if id(tensor) in frozen else self._address(tensor),
            (args, kwargs),
        )
        for tensor in _written_by(op, args, kwargs):
            block = self._address(tensor).block
            if block not in self._original_contents and block not in self._allocated:
                self._original_contents[block] = tensor.untyped_storage().clone()
        out = self.card.execute(op, args, kwargs)
        read = {tensor.untyped_storage()._cdata for tensor in tensors_in((args, kwargs))}
        outputs = {
            position: self._new_block(tensor.untyped_storage())
            for position, tensor in enumerate(tensors_in(out))
            if tensor.untyped_storage()._cdata not in read
        }
        self._allocated += outputs.values()
        self._calls.append((op, inputs, outputs))
        return out

    def replay(self):
        self.card.check_alive()
        self.card.launches["graph"] += 1
        temporary = {}

        def tensor_at(address):
            storage = temporary.get(address.block, self._blocks[address.block]())
            if storage is None:
                self.card.lost = True
                self.card.check_alive()
            return torch.empty(0, dtype=address.dtype).set_(storage, *address.geometry)

        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for step, (op, inputs, outputs) in enumerate(self._calls):
                out = tensors_in(self.card.execute(op, *tree_map_only(Address, tensor_at, inputs)))
                for position, block in outputs.items():
                    storage, live_storage = out[position].untyped_storage(), self._blocks[block]()
                    if live_storage is None:
                        temporary[block] = storage
                    else:
                        live_storage.copy_(storage)
                temporary = {
                    block: storage
                    for block, storage in temporary.items()
                    if self._last_use[block] > step
                }

    def _address(self, tensor):
        storage = tensor.untyped_storage()
        block = self._block_at.get(storage._cdata)
        if block is None:
            block = self._new_block(storage)
        self._last_use[block] = len(self._calls)
        geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        return Address(block, tensor.dtype, geometry)

    def _new_block(self, storage):
        self._block_at[storage._cdata] = block = len(self._blocks)
        self._blocks.append(weakref.ref(storage))
        self._last_use[block] = len(self._calls)
        return block

    def _undo(self):
        with _disable_current_modes():
            for block, contents in self._original_contents.items():
                self._blocks[block]().copy_(contents)
            for block in self._allocated:
                if (storage := self._blocks[block]()) is not None:
                    storage.fill_(0xFF)  # NaN, until the first replay
        self._original_contents.clear()


def _written_by(op, args, kwargs):
    if op.overloadpacket.__name__ == "native_batch_norm":  # its schema hides these writes
        return tensors_in(args[3:5])
    given = dict(zip((argument.name for argument in op._schema.arguments), args, strict=False))
    written = [argument.name for argument in op._schema.arguments if argument.is_write]
    return tensors_in([(given | kwargs).get(name) for name in written])
