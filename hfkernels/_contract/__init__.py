"""The typed contract of a kernel: its manifest, its sidecar and its templates."""
