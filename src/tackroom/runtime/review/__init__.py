"""What a reviewer's commands do to the user's own files: merge, apply, checkout and reject.

Each of them completes, or leaves the working tree, the index and the refs as they were. `obstacles` refuses a command
that would destroy what git could not give back. `undo_log` notes the command before it begins, so that the next process
can finish or undo it after a kill. `backups` keeps the files that it replaces until it has completed.
"""
