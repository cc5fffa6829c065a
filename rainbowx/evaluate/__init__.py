"""Playing a policy, for scores and videos."""
