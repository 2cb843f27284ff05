"""Choosing and describing a device, and what is tuned for a CPU or a GPU."""
