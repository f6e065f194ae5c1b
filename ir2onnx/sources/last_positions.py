"""--last-logits for the interpreter, which computes every position: its results are cut."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from irsource.arrays import Array
from irsource.frontend import Observer, Site


@dataclass(frozen=True)
class LastPositions:
    """`axes` has the axis of the positions for each output that is cut."""

    axes: Mapping[str, int]

    def of_outputs(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {name: self._last(name, array) for name, array in outputs.items()}

    def observer(self, observe: Observer) -> Observer:
        """Show `observe` the logits as the model has them."""

        def cut(site: Site, array: Array) -> Array | None:
            replacement = observe(site, self._last(site.name, array))
            if replacement is None or site.name not in self.axes:
                return replacement
            axis = self.axes[site.name]
            return np.concatenate([np.delete(array, -1, axis), replacement], axis)

        return cut if self.axes else observe

    def _last(self, name: str, array: Array) -> Array:
        axis = self.axes.get(name, array.ndim)
        return array.take([-1], axis) if axis < array.ndim and array.size else array
