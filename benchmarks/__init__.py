"""Run with tools/benchmark. docs/performance.md has the methods and the figures."""
