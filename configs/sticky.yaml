# Overlay: sticky actions at 0.25 and no termination on a lost life (Machado et al. 2018).
# Departure: the agent keeps its no-op starts.
overlay: true
env: {sticky: 0.25, life_terminal: false}
