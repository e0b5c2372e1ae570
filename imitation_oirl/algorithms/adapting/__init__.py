"""Carrying demonstrated skills to a body whose actions differ, or are not known."""
