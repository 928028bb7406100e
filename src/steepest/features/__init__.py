"""Type inference, column statistics and the encoding of columns as model terms."""
