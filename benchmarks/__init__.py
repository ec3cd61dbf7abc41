import os

# Java servers run with the JVM's defaults here, not with the tests' flags for a fast start.
os.environ.setdefault("SYNCD_JVM_OPTIONS", "")
