"""Judges a whole training program, which reads weights.bin and writes its losses."""
