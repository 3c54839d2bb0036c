"""Runs that outlive their client: the Dask scheduler is the service, and the store its record."""
