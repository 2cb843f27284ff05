"""Reproduce the tables of detection papers, and report measured beside claimed."""
