"""The CPU backend: its launcher, and schedules for a few cores with large caches."""
