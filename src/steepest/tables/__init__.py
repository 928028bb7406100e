"""Fitting, clustering, prediction and evaluation on tables."""
