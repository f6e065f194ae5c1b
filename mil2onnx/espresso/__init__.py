"""Reads a compiled NeuralNetwork (`model.espresso.net`) back into the layers it came from.

Apple does not document the format, so each layer type rests on evidence from real models.

A source and its compiled form give the same outputs:
    convolution (fp32 and fp16), inner_product, deconvolution, pool (max, unpadded, also rounding
    up), batchnorm (as an instance norm), upsample (nearest), activation (ReLU, leaky ReLU, tanh,
    sigmoid, linear, hard sigmoid), elementwise (add, multiply, inverse, exp, threshold), softmax,
    softmax_nd, reduce (sum of channels), concat, sequence_concat, general_concat, slice, transpose,
    reshape, flatten, general_padding (zeros), tensor_zero_pad and load_constant.

A trained model gives the right answers:
    8-bit convolution (segmentation); general_slice, squeeze, expand_dims, stack_nd and subtraction
    (face detection); average pool (a card classifier); embeddings, and rnn_arch as a Keras LSTM in
    one direction (sentiment). That model does not tell the input gate from the output gate, so
    they are taken to be in MIL's order, with a warning.

The stored values fit those of a related source:
    batchnorm with stored statistics, and split_nd with sizes.

Only the recorded shapes confirm these, beside their meaning in a source:
    grouped deconvolution, padded pool, split_nd into equal parts, and the squeeze mask of
    general_slice.
"""
