"""The names of the files through which the export step hands a model on."""

GRAPH = "graph.json"
ORIGINS = "origins.json"
TRACE = "trace.json"
WEIGHTS = "weights.safetensors"
REFERENCE = "reference.safetensors"
LOADING = "loading.json"
UNQUANTISED = "unquantised.safetensors"  # the small cases' results before `quantize` changed any weight
ALL = (GRAPH, ORIGINS, TRACE, WEIGHTS, REFERENCE, LOADING, UNQUANTISED)
WATCHES = "watches.json"  # only for `diagnose`
TABLES = "tables.bin"
ANSWERS = "answers.json"
OF_TASKS = (TABLES, ANSWERS)  # only with a task or a tokenizer
