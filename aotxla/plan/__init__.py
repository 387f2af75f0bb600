"""What is fused, in what order it runs, and where each value lives."""
