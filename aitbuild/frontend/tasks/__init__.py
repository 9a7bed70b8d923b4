"""Tasks give an unmodified model of transformers ordinary functions, which static/tasks then calls."""
