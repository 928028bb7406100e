"""Online learning of linear models, for `partial_fit`."""
