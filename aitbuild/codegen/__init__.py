"""Expressions and templates as C++ text. The skeletons that the text fills in are in static/."""
