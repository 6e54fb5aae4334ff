"""`--profile`: where the time, memory and tokens of a trial went."""
