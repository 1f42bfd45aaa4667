"""What packrnn is compared with, in PyTorch: for the tests' fixtures and for the benchmarks."""
