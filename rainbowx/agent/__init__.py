"""Acting and learning on a device."""
