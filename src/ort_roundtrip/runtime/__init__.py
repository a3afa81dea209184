"""The runtime under test: its environment, its worker process and what it can do."""
