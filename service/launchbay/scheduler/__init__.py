"""Owns the queues, the workers and the shared memory, and grants each device to one job at a time."""
