"""Metrics that are accumulated over partitions."""
