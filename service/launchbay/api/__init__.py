"""The HTTP service. This process never creates a CUDA context."""
