"""What surrounds the compute functions: the header, the interface, constants and weights."""
