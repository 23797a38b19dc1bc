"""What a run writes: its folder, the rows of its CSV files, and their summaries."""
