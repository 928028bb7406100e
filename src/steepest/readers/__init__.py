"""Readers that turn files, standard input and data frames into Arrow columns."""
