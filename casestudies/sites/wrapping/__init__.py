"""Job wrapping under Slurm, after Marciani et al."""
