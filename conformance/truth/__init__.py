"""Asks the oracle for each case's truth and budget.

These modules import torch, so they are reached only through `conformance.cache.ask`.
"""
