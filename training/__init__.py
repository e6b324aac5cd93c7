"""Training and cross-validation of the detector's weights."""
