# The default for Gymnasium environments that give images: `fast` with scalar returns.
# The recipe is this project's own.
extends: fast
# The squared loss fits the mean return. Huber's would fit the median, and ignore rare rewards.
returns: {kind: scalar, loss: squared}
# Without advantage learning, the values of all actions are in the units of the rewards.
learning: {advantage: 0}
# Unless the importance weights undo the priorities in full, rare rewards count for too much.
replay: {capacity: 200k, alpha: 0.5, beta: 1}
evaluation: {period: 50k}
