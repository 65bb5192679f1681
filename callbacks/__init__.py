"""Lightning callbacks: conformal calibration, run files and W&B media."""
