"""The installs that a change to dependency files calls for, where no setup step makes them.

Node's packages are installed afresh, by the lock file. A Python environment may hold tools that no file names, so a
copy of it is brought up to date. The user's own directories are never written.
"""
