"""BERBench's evaluations, tool overlays and prices, translated into an experiment file's keys."""
