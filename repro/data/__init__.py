"""Datasets: readers, one in-memory form, and the image cache."""
