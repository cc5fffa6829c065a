# RENAULT-all (Maulana and Lee 2021): `ren` with the mean of all five tasks for every member.
# Departures: those of `renault`.
extends: ren
ensemble:
  tasks: [id+cr+ci+lns+mc, id+cr+ci+lns+mc, id+cr+ci+lns+mc, id+cr+ci+lns+mc, id+cr+ci+lns+mc]
  aggregate: mean
