"""Load and run Hugging Face Hub WebGPU kernels from Python."""
