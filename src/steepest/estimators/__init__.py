"""The scikit-learn interface. No other package imports scikit-learn."""
