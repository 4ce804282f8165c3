"""Golden models, the cycle estimator, compiled RTL simulation and cocotb testbenches."""
