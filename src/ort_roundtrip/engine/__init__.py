"""Run a case to its record, and check that record.

Whatever ORT must do is written as lines of Python and run in the worker. A finding's standalone
script is those same lines, so it cannot drift from what was run.
"""
