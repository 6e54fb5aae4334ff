"""The things that tasks act on. `core/world.py` says what a world is."""
