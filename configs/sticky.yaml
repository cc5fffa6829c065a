# Overlay: sticky actions at 0.25 and no life signal (Machado et al. 2018).
# Departure: no-op starts stay as the agent beneath has them.
overlay: true
env: {sticky: 0.25, life_terminal: false}
