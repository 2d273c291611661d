"""What the backends that run an image have in common.

Such a sandbox may be on another computer, so nothing here counts on sharing its kernel or its files. The project is
copied in at the start, and what changes is copied back.
"""
