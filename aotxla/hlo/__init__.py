"""HLO: its types, shapes and graph, read from text, checked, printed and evaluated."""
