"""Encoding class labels that are small integers, in one pass."""

from nearkin.kernels.decorators import kernel
from nearkin.kernels.signatures import Int32_1D, Int64_1D, UInt8_1D
lazy from nearkin.kernels import simd


@kernel
def mark_labels(labels: Int64_1D, codes: Int32_1D, is_present: UInt8_1D) -> int:
    """Copy `labels` (n,) to `codes` (n,), and set `is_present[label]` for each.

    Returns the largest label, or -1 if one is not an index of `is_present`.
    """
    max_label = -1
    for i, label in enumerate(labels):
        if not 0 <= label < len(is_present):
            return -1
        simd.set_item(codes, i, label)
        simd.set_item(is_present, label, 1)
        max_label = max(max_label, label)
    return max_label
