"""SDSC's Trestles, after Moore et al."""
