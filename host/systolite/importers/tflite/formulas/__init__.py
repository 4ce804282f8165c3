"""The longer of TensorFlow Lite's integer kernels, as formulas that give the same bits.

=================  ================================================================
``tables``         a real function of 8 or 16 bits, tabulated in float32
``softmax``        softmax to 16 bits, and its logarithm
``quotients``      division, square roots and their inverses
``float32``        float32's products and sums, in whole numbers
``float64``        how LiteRT scales the sums of a dense layer
``litert_curves``  the logistic function and tanh of LiteRT's LSTM
``lstm_norm``      the layer normalisation of LiteRT's LSTM
=================  ================================================================
"""
