"""One module for each kind of kernel. A back end's table lists the kinds that it has: see aitbuild/backends."""
