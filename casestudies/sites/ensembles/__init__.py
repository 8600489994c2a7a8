"""Guesses at a site model's unknown inputs: the reconstruction, the ensemble, and the searches for both.

See docs/evidence.md.
"""
