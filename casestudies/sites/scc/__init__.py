"""Boston University's shared and buy-in cluster, after Liao et al."""
