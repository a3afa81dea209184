"""What the commands that take a user's model share: its plan, its case, and what is said of it."""
