"""The schedule of each step: its loops, lanes, tails and partitions. Emitters only obey it."""
