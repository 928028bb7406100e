"""Model files. docs/model-files.md specifies the format."""
