"""Features that are built on the core, a folder for each."""
