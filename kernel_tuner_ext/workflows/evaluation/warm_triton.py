"""Importing this does what Triton's first launch does without a GPU, which would take each fork a second."""

import triton.experimental.gluon.nvidia.hopper
import triton.runtime.cache

triton.runtime.cache.triton_key()
