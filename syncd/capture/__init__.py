"""Captures sources that are not patch logs into a relay log, which a pipeline then replicates.

A `Capturer` (base.py) reads the source. `RelayLog` stores its captures in the state directory, and
`RelaySource` presents them as a `PatchSource`.
"""
