"""Compares the operator signatures of a frontend's lowering with those of its interpreter."""

import inspect

REQUIRED = "<required>"


def _defaults(function, skip, operands_by_position):
    """The default of each parameter by its source name, less the first `skip` parameters."""
    defaults = {}
    for index, found in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        is_numbered = operands_by_position and found.kind is not found.KEYWORD_ONLY
        name = f"operand {index}" if is_numbered else found.name.removesuffix("_")
        defaults[name] = REQUIRED if found.default is found.empty else found.default
    return defaults


def signature_differences(lowering, interpreter, operands_by_position=False):
    """One line for each parameter that two `Registry` tables name or default differently.

    Every version of every operator that both tables have is compared. Relay gives its operands by
    position, so their names do not matter there.
    """
    differences = []
    for name in sorted(set(lowering) & set(interpreter)):
        for version in sorted({*lowering.versions(name), *interpreter.versions(name)}):
            label = f"{name} (version {version})" if version else name
            lower, interpret = lowering.find(name, version), interpreter.find(name, version)
            if lower is None or interpret is None:
                differences.append(f"{label}: only one table has it")
                continue
            lowered = _defaults(lower, 1, operands_by_position)  # The first is the builder.
            interpreted = _defaults(interpret, 0, operands_by_position)
            for parameter in sorted({*lowered, *interpreted}):
                left = lowered.get(parameter, "<absent>")
                right = interpreted.get(parameter, "<absent>")
                if left != right:
                    differences.append(
                        f"{label}: `{parameter}` is {left!r} in the lowering, "
                        f"but {right!r} in the interpreter"
                    )
    return differences
