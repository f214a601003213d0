"""`make bench`: where a run spends its time, processor and memory. docs/performance.md has the method."""
