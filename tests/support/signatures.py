"""Compares the operator signatures of a frontend's lowering with those of its interpreter."""

import inspect

REQUIRED = "<required>"


def _defaults(function, skip):
    """The default of each parameter by its source name, less the first `skip` parameters."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {
        found.name.removesuffix("_"): REQUIRED if found.default is found.empty else found.default
        for found in parameters
    }


def signature_differences(lowering, interpreter):
    """One line for each parameter that two `Registry` tables name or default differently.

    Every version of every operator that both tables have is compared.
    """
    differences = []
    for name in sorted(set(lowering) & set(interpreter)):
        for version in sorted({*lowering.versions(name), *interpreter.versions(name)}):
            label = f"{name} (version {version})" if version else name
            lower, interpret = lowering.find(name, version), interpreter.find(name, version)
            if lower is None or interpret is None:
                differences.append(f"{label}: only one table has it")
                continue
            lowered = _defaults(lower, skip=1)  # The first parameter is the builder.
            interpreted = _defaults(interpret, skip=0)
            for parameter in sorted({*lowered, *interpreted}):
                left = lowered.get(parameter, "<absent>")
                right = interpreted.get(parameter, "<absent>")
                if left != right:
                    differences.append(
                        f"{label}: `{parameter}` is {left!r} in the lowering, "
                        f"but {right!r} in the interpreter"
                    )
    return differences
