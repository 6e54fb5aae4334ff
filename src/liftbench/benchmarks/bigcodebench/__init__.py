"""BigCodeBench, by Zhuo et al. (BigCode), Apache-2.0."""
