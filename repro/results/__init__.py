"""Run records and their store."""
