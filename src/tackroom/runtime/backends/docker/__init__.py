"""The sandbox named `docker`: a container on any engine that speaks the Docker API."""
