"""The names of the files through which the export step hands a model on."""

GRAPH = "graph.json"
ORIGINS = "origins.json"
TRACE = "trace.json"
WEIGHTS = "weights.safetensors"
REFERENCE = "reference.safetensors"
LOADING = "loading.json"
ALL = (GRAPH, ORIGINS, TRACE, WEIGHTS, REFERENCE, LOADING)
WATCHES = "watches.json"  # only for `diagnose`
