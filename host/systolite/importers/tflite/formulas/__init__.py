"""The longer of TensorFlow Lite's integer kernels, as formulas that give the same bits.

=============  ================================================================
``tables``     a real function of 8 or 16 bits, tabulated in float32
``softmax``    softmax to 16 bits, and its logarithm
``quotients``  division and inverse square roots, by Newton's method
``float64``    how LiteRT scales the sums of a dense layer
``float32``    its products and sums of floats, for a resize of uint8
``lstm_norm``  the layer normalisation in its LSTM, whose curves are ``litert_curves``
=============  ================================================================
"""
