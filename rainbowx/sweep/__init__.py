"""Many runs from one command, on this machine or on a Dask cluster.

`plan` turns games, seeds and varied settings into jobs, and `capacity` estimates how many fit at
once. `driver` submits them to one of the `pools`, which makes an `attempt` at each in a
``rainbowx train`` process. The driver retries failures, and `status` shows the progress.
"""
