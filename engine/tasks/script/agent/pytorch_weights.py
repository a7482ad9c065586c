"""Keeps copies of a PyTorch script's weights, buffers and optimiser state, for a rollback."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .pytorch_figures import parameters
from .pytorch_memory import Copier, Saved, size_of
from .session import Weights, session


class _Slot:
    """One copy. It keeps no optimiser or module alive."""

    def __init__(self) -> None:
        self.parameters: dict[int, tuple[Any, Saved]] = {}
        self.buffers: weakref.WeakKeyDictionary[Any, dict[str, Saved]] = weakref.WeakKeyDictionary()
        self.states: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.tensors: list[Saved] = []


class TorchWeights(Weights):
    """Copies what the optimisers train, their state, and the buffers of the models around it."""

    def __init__(self, torch: Any) -> None:
        self.refusal = ""
        """Why no copy can be made, if none can."""
        self.local_ranks = 1
        self._torch = torch
        self._slots: dict[str, _Slot] = {}
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._models: weakref.WeakSet[Any] = weakref.WeakSet()
        self._covered: set[int] = set()
        """The identities of the parameters whose models are known, or were looked for in vain."""
        self._stepping = 0
        self._restored: _Slot | None = None
        self._repeated_for: set[int] = set()
        session.on_switch_off(self._slots.clear)

    def watch_model(self, module: Any) -> None:
        self._models.add(module)
        self._covered.update(map(id, _parameters_within(module)))

    def add(self, optimizer: Any) -> None:
        """Include an optimiser that is about to step. If it is new, earlier copies get it too."""
        if optimizer in self._optimizers:
            return
        self._optimizers.add(optimizer)
        for name, slot in self._slots.items():
            try:
                self._fill(slot, [optimizer], [])
            except MemoryError as error:
                session.notice(f"the copy named {name} leaves out a new optimiser: {error}")

    def begin_step(self, optimizer: Any) -> None:
        self._stepping, self._restored = id(optimizer), None

    def copy_to(self, slot: str) -> int:
        if self.refusal:
            raise MemoryError(self.refusal)
        copy, earlier = _Slot(), self._slots.get(slot, _Slot())
        self._fill(copy, list(self._optimizers), earlier.tensors)
        self._slots[slot] = copy
        return sum(size_of(saved.tensor) for saved in copy.tensors)

    def restore_from(self, slot: str) -> None:
        self._restored, self._repeated_for = self._slots[slot], set()
        self._restore(self._slots[slot])

    def repeat_restore(self, optimizer: Any) -> None:
        """Undo another optimiser's first step after a restore: its gradient is from before it."""
        if self._restored and id(optimizer) not in self._repeated_for:
            self._repeated_for.add(id(optimizer))
            self._restore(self._restored)

    def drop(self, slot: str) -> None:
        self._slots.pop(slot, None)

    def _fill(self, slot: _Slot, optimizers: list[Any], earlier: list[Saved]) -> None:
        """Copy what the optimisers have that the slot lacks, into the memory of `earlier`."""
        trained = {
            id(parameter): parameter
            for optimizer in optimizers
            for parameter in parameters(optimizer)
            if id(parameter) not in slot.parameters and self._is_trained(parameter, optimizer)
        }
        self._find_models(set(trained))
        buffers = {
            module: {name: b for name, b in module._buffers.items() if self._is_writable(b)}
            for model in self._models
            for module in _modules_within(model)
            if module._buffers.items() and module not in slot.buffers
        }
        # A wrapper may share its state with the optimiser inside it.
        states = dict({id(one.state): (one, one.state) for one in optimizers}.values())
        tensors: list[Any] = []
        self._map([trained, buffers, states], tensors.append)
        copier = Copier(self._torch, tensors, earlier, self.local_ranks)
        try:
            copies = self._map([trained, buffers, states], copier.copy)
        except RuntimeError as error:
            if "memory" not in str(error):
                raise
            raise MemoryError(str(error).splitlines()[0]) from None
        slot.parameters.update({key: (trained[key], saved) for key, saved in copies[0].items()})
        slot.buffers.update(copies[1])
        slot.states.update(copies[2])
        slot.tensors += copier.finish()

    def _restore(self, slot: _Slot) -> None:
        for parameter, saved in slot.parameters.values():
            self._overwrite(parameter, saved)
        for module, buffers in slot.buffers.items():
            for name, buffer in module._buffers.items():
                if name in buffers:
                    self._overwrite(buffer, buffers[name])
        for optimizer, state in slot.states.items():
            self._revive(optimizer.state, state)

    def _revive(self, live: Any, saved: Any) -> Any:
        """Return a part of an optimiser's state as it was, reusing `live` if possible."""
        if isinstance(saved, Saved):
            if self._overwrite(live, saved):
                return live
            return saved.tensor.to(saved.device, copy=True)
        if isinstance(saved, dict):
            live = live if isinstance(live, dict) else {}
            revived = {key: self._revive(live.get(key), value) for key, value in saved.items()}
            live.clear()
            live.update(revived)
            return live
        if type(saved) in (list, tuple):
            return type(saved)(self._revive(None, value) for value in saved)
        return saved

    def _overwrite(self, live: Any, saved: Saved) -> bool:
        copy = saved.tensor
        if not self._is_writable(live) or (live.shape, live.dtype) != (copy.shape, copy.dtype):
            return False
        # Through `data`, or autograd would refuse a graph that the script has yet to differentiate.
        live.data.copy_(copy)
        return True

    def _map(self, value: Any, function: Callable[[Any], Any]) -> Any:
        if isinstance(value, self._torch.Tensor):
            return function(value)
        if isinstance(value, dict):
            return {key: self._map(item, function) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._map(item, function) for item in value)
        return value

    def _is_trained(self, parameter: Any, optimizer: Any) -> bool:
        # A GAN may freeze one network while the other steps, so only the stepping one can tell.
        is_frozen = not (parameter.requires_grad or optimizer.state.get(parameter))
        return self._is_writable(parameter) and not (is_frozen and id(optimizer) == self._stepping)

    def _is_writable(self, tensor: Any) -> bool:
        return (
            isinstance(tensor, self._torch.Tensor)
            and not hasattr(tensor, "materialize")  # that of a lazy module which has not yet run
            and tensor.layout == self._torch.strided
            and not (tensor.is_meta or tensor.is_inference())
            and all(stride or size <= 1 for stride, size in zip(tensor.stride(), tensor.shape))
        )

    def _find_models(self, trained: set[int]) -> None:
        """Look once through Python's objects, for the modules that hold these parameters."""
        if trained <= self._covered:
            return
        self._covered |= trained
        module_class = self._torch.nn.Module
        for candidate in gc.get_objects():
            is_module = issubclass(type(candidate), module_class)
            if is_module and not trained.isdisjoint(map(id, _parameters_within(candidate))):
                self._models.add(candidate)


def _modules_within(model: Any) -> Iterator[Any]:
    """Like `model.modules()`, but it runs none of the script's code and accepts a half-made one."""
    seen, waiting = set(), [model]
    while waiting:
        module = waiting.pop()
        if module is not None and id(module) not in seen:
            seen.add(id(module))
            if (children := vars(module).get("_modules")) is not None:
                waiting += [child for _, child in children.items()]
                yield module


def _parameters_within(model: Any) -> Iterator[Any]:
    for module in _modules_within(model):
        yield from (parameter for _, parameter in module._parameters.items())
