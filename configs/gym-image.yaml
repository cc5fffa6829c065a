# The default for Gymnasium environments that give images: `fast` with scalar returns.
# The recipe is this project's own. A scalar needs no support, so rewards may have any scale.
extends: fast
returns: {kind: scalar, loss: huber}
# Without advantage learning, the values of all actions are in the units of the rewards.
learning: {advantage: 0}
replay: {capacity: 200k}
evaluation: {period: 50k}
