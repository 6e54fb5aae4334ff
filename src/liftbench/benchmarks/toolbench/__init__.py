"""ToolBench, by Qin et al. (OpenBMB)."""
