"""Finds a module's weights in what `relay.build` made of it, as in Model Library Format.

The archive's text is the module before the build, with no weights. The build folds, repacks and
renames them, so they are bound by matching the compiled kernels to the text's operators.
"""
