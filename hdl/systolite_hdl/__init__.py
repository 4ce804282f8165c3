"""Configuration, instruction set, register map and gateware of the Systolite cores."""
