"""Keep a module's weights laid out for a kernel, until they change."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor, nn

T = TypeVar("T")


class _Kept(NamedTuple):
    result: Any
    tensors: list[Tensor]
    key: tuple[int, ...]


_kept = WeakKeyDictionary[nn.Module, _Kept]()  # Outside the module, so that it is never copied or pickled.


def _edits(tensors: list[Tensor]) -> int:
    """A number that rises whenever one of the tensors is changed in place."""
    return sum(tensor._version for tensor in tensors if not tensor.is_inference())


class PreparesWeights(nn.Module):
    """A module that predicts from a rearranged copy of its weights."""

    def train(self, mode: bool = True) -> Self:
        if mode:  # Fused optimisers change the weights without counting it as an edit.
            _kept.pop(self, None)
        return super().train(mode)

    def prepared(self, prepare: Callable[..., T], *sizes: int) -> T:
        """`prepare(self, *sizes)`, which is called again only if the sizes or the weights have changed."""
        found = _kept.get(self)
        if found is None or found.key != (*sizes, _edits(found.tensors)):
            tensors = [*self.parameters(), *self.buffers()]
            found = _kept[self] = _Kept(prepare(self, *sizes), tensors, (*sizes, _edits(tensors)))
        return found.result
