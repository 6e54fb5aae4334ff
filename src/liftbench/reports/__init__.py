"""Turns stored runs into text and files. Each report is a pure function of a run."""
