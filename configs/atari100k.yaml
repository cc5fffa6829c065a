# Overlay: the Atari 100k protocol (Kaiser et al. 2020), as Agarwal et al. 2021 evaluate it.
# It also sets one environment, a short warm-up and a replay that holds the whole run.
# The agent keeps its replay ratio, target period and ε schedule.
overlay: true
steps: 100k
env: {count: 1, sticky: 0, life_terminal: true, noop_max: 30, max_frames: 108k}
replay: {capacity: 100k}
learning: {warmup_steps: 1600}
evaluation: {period: null, episodes: 100, epsilon: 0.001}
