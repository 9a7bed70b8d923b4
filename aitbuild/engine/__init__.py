"""The build system: steps, when each must run, the cache, and the SCons runs. It knows nothing of models."""
