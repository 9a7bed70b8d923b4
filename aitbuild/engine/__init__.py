"""The build: its steps, when each must run, and the SCons runs that carry them out."""
