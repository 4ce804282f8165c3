"""The floats of a QDQ model, computed in integers wherever that is within a step.

Such a model dequantises, computes in float, and quantises again. A reader emits nothing for the
part in float: it returns an expression. Layers are made when a QuantizeLinear, an output or an
operator on integers needs the values, so a whole chain of operators is seen at once.

===============  =====================================================================
``expressions``  what a float of the model is: a function of quantised tensors
``rounding``     an expression as quantised values, by the quickest means that serves
``integers``     an expression as a formula, with a bound on its error
``fixed``        the arithmetic of such formulas
``codes``        their last pass, which rounds
``masks``        the huge values that are added before a softmax
``truths``       comparisons
``curves``       any function of one value, as broken lines
``division``     quotients, reciprocals and their roots
``rows``         softmax, norms and sums
``host``         an expression in float32, for when integers cannot be within a step
``moves``        operators that only move values, on any of these
===============  =====================================================================
"""
