"""Runs an engine beside the oracle: cases, engines, judge, diagnosis and reports."""
