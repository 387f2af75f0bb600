"""From C files to a library: the C compiler, its jobs, the build cache and aotxla's own folders."""
