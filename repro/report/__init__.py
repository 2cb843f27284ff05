"""Measured beside claimed."""
