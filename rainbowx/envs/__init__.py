"""Atari and Gymnasium environments, stepped side by side in this process or in workers.

Actions go down this chain, and frames, rewards and finished episodes come back up it::

    EnvPool or AtariVectorEnv           pool.py, atari/vector.py
      writes the actions into the StepBuffers, which every process shares
    ParallelEnvs                        workers/parallel.py
      tells each group of environments to step, here or through a Worker's pipe
    SerialEnvs                          workers/serial.py
      steps its group, clips rewards, and resets the episodes that end
    SingleAtariEnv or SingleGymEnv      atari/env.py, gymnasium/env.py
      plays one action, and writes its new frame straight into the StepBuffers

`EnvPool` is the trainer's interface, and `AtariVectorEnv` is Gymnasium's. `settings.py` says which
environment to make, and `interface.py` says what a kind of environment has to provide. Its
`ObservationSpec` describes the spaces (`spaces.py`) and how they are read (`readers.py`).
"""
