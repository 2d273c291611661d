"""The sandbox named `docker`: a container on any engine that speaks the Docker API.

The engine may be in a virtual machine or on another computer, so nothing here counts on sharing its kernel or its
files. The project is copied in at the start, and what changes is copied back.
"""
