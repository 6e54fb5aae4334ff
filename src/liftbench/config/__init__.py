"""Reads experiment files, and builds an Experiment from them."""
