"""Losses, penalties, update rules and schedules, shared by Python code and compiled kernels."""
