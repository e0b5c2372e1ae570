"""Judging episodes and rewards without a true reward, and repairing rewards."""
