# RENAULT (Maulana and Lee 2021): `ren` with a different auxiliary task for each member.
# Departures: those of `der`; tasks that read the next state skip terminal steps.
extends: ren
ensemble: {tasks: [id, cr, ci, lns, mc]}
