"""Plan the runs of a recipe, skip the finished ones, and carry out the rest."""
