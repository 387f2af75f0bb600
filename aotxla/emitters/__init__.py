"""From a plan to the loop IR."""
