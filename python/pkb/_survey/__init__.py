"""The run of all GPU tests and benchmarks behind tools/survey."""
