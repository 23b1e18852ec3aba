"""Reports to text, plots and machine formats. Computes nothing."""
