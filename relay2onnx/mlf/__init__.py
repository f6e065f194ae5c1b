"""Finds a module's weights in what `relay.build` made of it, as in Model Library Format.

The archive's text is the module before the build, with no weights. The build folds, repacks and
renames them, so they are bound by matching the compiled kernels to the text's operators.

For example, the text has the parameters `%w` [32, 16] and `%b` [32]:

    %0 = nn.dense(%x, %w, units=32);
    %1 = nn.bias_add(%0, %b);
    nn.relu(%1)

The build's parameter file has `p0` [4, 16, 8] and `p1` [1, 32], and its graph JSON has one kernel:

    tvmgen_default_fused_nn_contrib_dense_pack_add_nn_relu(x, p0, p1)

1. `archive.py` finds these files. `kernels.py` reads the kernel, as `generated_c.py` would from C.
2. `operators.py` lists the text's operators with the names that a kernel may have for each:
   `nn.bias_add` may appear as `add`. `%w` and `%b` are their constant slots.
3. `matching.py` splits the kernel's name into `nn.contrib_dense_pack`, `add` and `nn.relu`. Just
   one such chain leads from `%x` to the result, so `p0` is `%w` and `p1` is `%b`.
4. `binding.py` unpacks `p0` from blocks of 8 rows to [32, 16], reshapes `p1` to [32], and puts both
   into the program.

If any kernel fits no chain, or several, `CannotBind` says why and no weight is bound.
"""
