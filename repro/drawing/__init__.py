"""Plots, and boxes drawn on images."""
