"""A live group of workers that the user drives by hand. It needs PyTorch."""

import shoal.torch  # noqa: F401
