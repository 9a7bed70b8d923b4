"""One module for each family of machines. The rest of the compiler asks a back end, and never which one it is."""
