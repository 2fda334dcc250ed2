"""The global random generators of a worker."""

import hashlib
import random
import sys


def reseed(*parts: int) -> None:
    """Seeds Python's generator from a hash of the parts, and also NumPy's and PyTorch's if they are loaded."""
    seed = int.from_bytes(hashlib.blake2s(repr(parts).encode(), digest_size=4).digest(), "little")
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
