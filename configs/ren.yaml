# REN (Maulana and Lee 2021): five `der` agents, each fitting the average of their targets.
# It follows NUS-LID/RENAULT. Departures: those of `der`.
extends: der
ensemble: {members: 5, coupling: shared}
