"""Whatever users bring, turned into an HLO module."""
