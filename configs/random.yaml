# Overlay: the random-policy baseline, under the protocol of the agent beneath. Nothing is learned.
overlay: true
learning: {enabled: false}
exploration: {kind: epsilon, epsilon: 1}
evaluation: {epsilon: 1}
