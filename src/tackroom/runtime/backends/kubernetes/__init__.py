"""The sandbox named `kubernetes`: a pod that can reach nothing, since all its traffic crosses the pipe."""
