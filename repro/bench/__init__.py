"""Timings beside stock ultralytics."""
