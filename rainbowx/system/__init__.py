"""What lies beneath everything else: the machine, imports and optional packages."""
