"""Finds room for copies of tensors, on their own GPU or in the host's memory."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

_GPU_SHARE = 0.25
"""A copy stays on a GPU only if it takes no more than this share of the card's free memory."""
_HOST_SHARE = 0.75
_HOST_RESERVE = 256 * 2**20

_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""For versions 2 and 1, by their controller: the limit, the use, and the cache within that use."""


class Copier:
    """Copies tensors, into the memory of an earlier copy wherever one has the same shape."""

    def __init__(
        self, torch: Any, tensors: Iterable[Any], earlier: Iterable[Saved], local_ranks: int
    ) -> None:
        """Plan to copy `tensors`. Raises MemoryError, and changes nothing, without room."""
        self._torch = torch
        self._made: list[Saved] = []
        self._reused: list[tuple[Any, Any]] = []
        self._spare: dict[Any, list[Any]] = defaultdict(list)
        for saved in earlier:
            self._spare[self._kind(saved.tensor, saved.device)].append(saved.tensor)
        self._spare.pop(None, None)
        spare = {kind: len(some) for kind, some in self._spare.items()}
        needed: dict[Any, int] = defaultdict(int)
        for tensor in tensors:
            if spare.get(kind := self._kind(tensor, tensor.device)):
                spare[kind] -= 1
            else:
                needed[tensor.device] += size_of(tensor)
        self._roomy = {
            device
            for device, size in needed.items()
            if device.type == "cuda" and size <= _GPU_SHARE * torch.cuda.mem_get_info(device)[0]
        }
        on_host = sum(size for device, size in needed.items() if device not in self._roomy)
        if on_host:
            require_host_memory(on_host, local_ranks)

    def copy(self, tensor: Any) -> Saved:
        """Return a tensor's copy, which is complete only after `finish`."""
        if spare := self._spare.get(self._kind(tensor, tensor.device)):
            copy = spare.pop()
            self._reused.append((copy, tensor))
        else:
            device = tensor.device if tensor.device in self._roomy else "cpu"
            copy = tensor.detach().to(device, copy=True)
        self._made.append(Saved(copy, tensor.device))
        return self._made[-1]

    def finish(self) -> list[Saved]:
        """Overwrite the earlier copy, now that no allocation can fail, and return all copies."""
        for copy, tensor in self._reused:
            copy.copy_(tensor.detach())
        return self._made

    def _kind(self, tensor: Any, device: Any) -> Any:
        torch = self._torch
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if is_plain and tensor.layout == torch.strided:
            return tensor.shape, tensor.dtype, device
        return None


class Saved:
    """The copy of a tensor, and the device that it came from."""

    def __init__(self, tensor: Any, device: Any) -> None:
        self.tensor, self.device = tensor, device


def size_of(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


def require_host_memory(size: int, local_ranks: int) -> None:
    """Raise MemoryError unless each rank on this host can take `size` bytes, with some to spare."""
    available = available_host_memory()
    allowed = max(0, min(int(available * _HOST_SHARE), available - _HOST_RESERVE))
    if size * local_ranks > allowed:
        each = f" for each of {local_ranks} ranks" if local_ranks > 1 else ""
        raise MemoryError(
            f"a copy of the weights and optimiser state needs {_in_words(size)}{each}, and only "
            f"{_in_words(allowed)} of the {_in_words(available)} of free memory can be spared"
        )


def available_host_memory(root: str = "/") -> int:
    """Return the bytes that this process can still take, within the limits of its cgroups."""
    free = _read_table(os.path.join(root, "proc/meminfo"))["MemAvailable:"] * 1024
    return max(0, min([free, *_room_in_cgroups(root)]))


def _room_in_cgroups(root: str) -> Iterator[int]:
    try:
        entries = [line.split(":", 2) for line in _read(root, "proc/self/cgroup").splitlines()]
    except OSError:
        return
    for _, controller, path in entries:
        if controller not in _CGROUP_FILES:
            continue
        limit, use, cache = _CGROUP_FILES[controller]
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts) + 1):  # the limit may be that of any ancestor
            folder = os.path.join(root, "sys/fs/cgroup", controller, *parts[:depth])
            try:
                room = int(_read(folder, limit)) - int(_read(folder, use))
                yield room + _read_table(os.path.join(folder, "memory.stat")).get(cache, 0)
            except (OSError, ValueError):  # it is not visible from here, or its limit is "max"
                continue


def _read(*path: str) -> str:
    with open(os.path.join(*path), encoding="utf-8") as file:
        return file.read()


def _read_table(path: str) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, _read(path).splitlines())}


def _in_words(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
