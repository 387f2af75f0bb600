"""From the loop IR to C files, through the templates."""
