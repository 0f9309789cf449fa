"""Holds a hand-written kernel or engine against PyTorch.

    backcheck.assert_conforms(my_kernel, reference, (torch.randn(4, 64), torch.randn(64)))

Importing this costs nothing: torch and the harness are loaded by the first check.
"""

from backcheck.api import Report, assert_conforms, check, reference

__all__ = ["Report", "assert_conforms", "check", "reference"]
