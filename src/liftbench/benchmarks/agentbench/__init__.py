"""AgentBench's operating system and database environments, by Liu et al. (Tsinghua)."""
