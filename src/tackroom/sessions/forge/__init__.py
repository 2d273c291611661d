"""A session and its forge: taking an issue as the task, showing the change as a pull request, and taking in feedback.

The command and a server share all of this. Nothing here trusts a webhook or remembers a request: it reads the forge,
compares that with the journal, and does what is missing. So any step can be cut off, and simply be done again.
"""
