"""From C files to a library."""
