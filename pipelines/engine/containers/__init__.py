"""Steps that run other steps. What decides their flow is checkpointed, so a resumed run walks the same way."""
