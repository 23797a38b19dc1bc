"""Partners to train and be scored among: one family with habits, the difficult ones, and named populations."""
