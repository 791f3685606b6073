"""Cartwheel against its peers. See docs/benchmarks.md."""
