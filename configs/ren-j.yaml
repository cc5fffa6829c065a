# REN-J (Maulana and Lee 2021): five `der` agents whose average is fitted, on one batch.
# It follows NUS-LID/RENAULT. Departures: those of `der`.
extends: ren
ensemble: {coupling: joint}
