"""What runs in a container beside the supervisor.

As with the supervisor, the source is sent at each start, to a Python that may be as old as 3.8: use the standard
library alone, and import nothing of tackroom's but these siblings.
"""
