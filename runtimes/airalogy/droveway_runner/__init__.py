"""Runs Airalogy calls inside a container. The worker puts these files there, so any image with the library will do."""
