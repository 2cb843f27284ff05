"""Recipes: a paper's table, as the runs that it needs and the figures that it claims."""
