"""One resumable loop for every rule, on threads or on a cluster."""
