"""Tools around modules: scratch folders, the linker and the graph executor."""
