"""A chunk's statistics on an NVIDIA GPU: Triton kernels over PyTorch's memory and sorting."""
