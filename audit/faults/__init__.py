"""The bugs, as replacements for parts of the engine. Most spoil the right code's result."""
