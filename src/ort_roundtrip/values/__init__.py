"""Cases and their outcomes: frozen, plain values that go to JSON and back."""
