"""Tools around modules: scratch folders, compilers, facts about GPUs, and the graph executor."""
