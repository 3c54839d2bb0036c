"""Compiled loops over one chunk. They are serial and release the GIL; Dask supplies the threads."""
