"""The public functions and classes: loading, calling, resident tensors and recording."""
