"""What a core is, with no gateware: configurations, formats, instructions and registers."""
