"""SWE-bench, by Jimenez, Yang et al., MIT licence, and SWE-bench Pro, by Scale AI."""
