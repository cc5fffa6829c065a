"""Many runs from one command, on this machine or on a Dask cluster."""
