"""One testbench a module, named after its block.

Each has ``DESIGN``, the component under test; ``VARIANTS``, the named sets of arguments to build
it with; and tests marked with :func:`~systolite_sim.testbenches.bench.testbench`.
"""
