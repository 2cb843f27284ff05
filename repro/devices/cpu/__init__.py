"""All that is tuned for a CPU alone."""
