"""Each runs in a process of its own, so that its CPU time and memory are its alone."""

import os

if folder := os.environ.get("BENCHMARK_C_PARSER"):
    import ovs

    ovs.__path__.append(folder)
    import ovs._json
