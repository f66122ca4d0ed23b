"""Pombo's push protocol: tags, proofs, envelopes, messages and subscriptions. No I/O, no clock."""
