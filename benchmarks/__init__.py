"""Benchmarks against peer libraries and other revisions. Run `python -m benchmarks --help`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
