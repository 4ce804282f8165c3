"""A pod's configuration, and the packets that its links carry."""
