"""Running a built library to check it and to time it."""
