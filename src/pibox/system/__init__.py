"""The things that pibox drives: machines, the container engine, the terminal and conda-forge."""
