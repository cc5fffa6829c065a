# The default for Gymnasium environments that give images: `fast` with scalar returns.
# The recipe is this project's own. Scalar returns need no support, so any reward scale works.
extends: fast
returns: {kind: scalar, loss: huber}
# Without advantage learning, the values of all actions are in the units of the rewards.
learning: {advantage: 0}
replay: {capacity: 200k}
evaluation: {period: 50k}
