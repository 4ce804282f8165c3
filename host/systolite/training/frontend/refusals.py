"""What a user is told about a primitive that has no rule."""

from systolite_hdl.errors import SystoliteError

from .graph import Equation

_WAYS_OUT = {
    "while": "Use jax.lax.scan, or fori_loop with bounds that are Python integers.",
    "cond": "Compute both branches, and choose with jnp.where.",
    "cum": "Use jax.lax.associative_scan.",
    "erf": "For GELU, use jax.nn.gelu(x, approximate=True).",
    "random_": "Draw the random numbers outside the function, and pass them in.",
    "debug_": "Return the value, and look at it outside the function.",
}
"""By the start of the primitive's name."""


def unsupported(equation: Equation, form: str = "", way_out: str = "") -> SystoliteError:
    ways = (way for start, way in _WAYS_OUT.items() if equation.primitive.startswith(start))
    way_out = way_out or next(
        ways, "Write it with other operations, or compute it outside the function."
    )
    what = f"`{equation.primitive}` {form}".strip()
    return SystoliteError(f"{equation.line}: the training core cannot run {what}.\n{way_out}")
