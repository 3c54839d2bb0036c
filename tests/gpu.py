"""Whether this machine can run the tests that need a GPU."""

import pytest

from dsom.kernels.devices import refusal

HAS_A_GPU = refusal("cuda") is None
needs_a_gpu = pytest.mark.skipif(not HAS_A_GPU, reason="no GPU")
