# The default for Gymnasium environments that give images: `fast` with scalar returns.
# The recipe is this project's own. A scalar needs no support, so rewards may have any scale.
extends: fast
env: {count: 16}
learning: {steps_per_update: 16}
returns: {kind: scalar, loss: huber}
evaluation: {period: 50k}
