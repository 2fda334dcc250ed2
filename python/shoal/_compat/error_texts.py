"""Recognizes the errors of Ray 2.61 and PyTorch 2.4 to 2.16 that differ from others only in their text.

If a later version words one differently, the user gets that library's own error without Shoal's explanation.
"""


def is_out_of_memory(actor_error: BaseException) -> bool:
    """Returns whether Ray blames lack of memory for the death of an actor."""
    return "OOM" in str(actor_error) and "killed by" not in str(actor_error)


def is_collective_timeout(error: BaseException) -> bool:
    return "timed out" in str(error).lower()


def is_from_gloo(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "gloo" in str(error).lower()


def is_dtype_mismatch(error: RuntimeError) -> bool:
    return "dtype" in str(error) or "scalar type" in str(error)
