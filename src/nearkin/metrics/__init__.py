"""The distance metrics, and the validation of the values that they measure."""
