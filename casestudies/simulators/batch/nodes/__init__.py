"""The capacity of a cluster of nodes, and the rules that schedule on it. See docs/simulator.md."""
