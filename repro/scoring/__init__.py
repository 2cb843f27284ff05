"""Predictions and labels in, metrics out."""
