"""Networks, built from named choices."""
