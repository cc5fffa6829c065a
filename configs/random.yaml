# Overlay: the random-policy baseline, under the agent's protocol. Nothing is learned.
overlay: true
learning: {enabled: false}
exploration: {kind: epsilon, epsilon: 1}
evaluation: {epsilon: 1}
