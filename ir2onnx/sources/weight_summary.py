"""A model's weights, counted by the form in which they are stored."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ir2onnx.results import Weights


def summed_weights(
    weights: Sequence[tuple[str, int]],
    missing: list[str],
    packed_on: Callable[[str], list[str]] = lambda form: [],
) -> Weights:
    """`weights` has the form and the bytes of each. `packed_on` gives the targets for a form."""
    forms: dict[str, list[int]] = {}
    for form, size in weights:
        forms.setdefault(form, []).append(size)
    return {
        "count": len(weights),
        "bytes": sum(map(sum, forms.values())),
        "forms": [
            {"form": form, "count": len(sizes), "bytes": sum(sizes), "packed_on": packed_on(form)}
            for form, sizes in sorted(forms.items(), key=lambda pair: -sum(pair[1]))
        ],
        "missing": missing,
    }
