"""The training core's configuration, bundles, registers and latencies."""
