"""One training run.

`trainer` opens the run folder, divides the cores as `resources` decides, and builds the `loop`.
Each step of the loop acts, learns, and stores transitions in the replay. `journal` turns its
episodes and metrics into rows. Between steps the trainer evaluates, saves and obeys `signals`.
It passes each event to the `callbacks`: the user's, the `console`, and the `observers` that the
config asks for.
"""
