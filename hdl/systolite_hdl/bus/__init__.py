"""The way to memory: AXI, bursts, the shared port, the fetcher and DMA."""
