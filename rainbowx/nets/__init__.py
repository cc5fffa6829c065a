"""Networks. Past the encoder, every tensor leads with an axis of ensemble members, often of one."""
