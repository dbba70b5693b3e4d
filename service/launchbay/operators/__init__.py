"""Steps that are PyTorch operators. Only `replay` and `allocator` import torch, once a step needs it."""
