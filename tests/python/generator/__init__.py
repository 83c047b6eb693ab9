"""A seeded generator of valid tile programs, for comparing targets with each other.

The programs are free of races, and every value in them is a whole number that its type holds exactly, in whatever order
sums are taken. So all targets must agree exactly. Run `python -m generator --help` from tests/python.
"""
