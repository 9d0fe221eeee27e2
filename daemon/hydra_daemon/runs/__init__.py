"""Protocols, and the runs that carry them out.

A protocol says which roles take turns in which phases. A run takes one topic through one protocol, with an
agent in each role. `step.py` makes every decision about a run as a pure function, `runner.py` carries the
decisions out, and `record.py` is what is stored.
"""
