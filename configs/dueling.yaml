# `double` with the dueling head of Wang et al. 2016.
# Departures: nothing else changes, so the paper's lower rate and gradient scaling are left out.
extends: double
network: {dueling: separate}
