"""A proxy between a kind cluster's API server and its scheduler and controller manager, which brings faults about."""
