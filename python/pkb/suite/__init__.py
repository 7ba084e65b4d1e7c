"""Runs ParallelKernelBench through `pkb.compile`. Its only interface is `python -m pkb.suite`."""

__all__: list[str] = []
