"""The search on a GPU, in Triton. Only `device="cuda"` imports this."""
