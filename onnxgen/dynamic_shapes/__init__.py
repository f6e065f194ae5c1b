"""Makes a static batch, length, height or width dynamic, by rebuilding the lowered graph.

A traced source holds its sizes in every reshape and constant, so it is not enough to change an
input's type. Each node is copied into a new graph, and the dimension is followed as a factor of an
axis. Take attention with 12 heads, whose batch of 2 is to become `n`:

    in the source                       axis factor                 in the new graph
    x: [2, 128, 768]                    all of axis 0               [n, 128, 768]
    Reshape to [2, 128, 12, 64]         all of axis 0               [n, 128, 12, 64]
    Transpose to [2, 12, 128, 64]       all of axis 0               [n, 12, 128, 64]
    Reshape to [24, 128, 64]            the outer 2 of axis 0       [12*n, 128, 64]
    Softmax along axis 2                unchanged                   [12*n, 128, 64]

A Softmax along axis 0 would work across the factor. What that means depends on the kind of
dimension: `batch.py` refuses it, `single_row.py` moves the batch out of the way, `length.py` must
prove that padding has no effect, and `spatial.py` lets windows slide. `driver.py` is the way in.
"""
