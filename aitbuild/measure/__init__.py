"""Running a built library to check it."""
