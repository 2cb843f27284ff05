"""Detector families: each one's targets, loss and decoding, behind one interface."""
