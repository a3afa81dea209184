"""A user's jobs, and the run that counts their cases and follows up their failures."""
