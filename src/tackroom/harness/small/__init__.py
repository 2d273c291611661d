"""The harness for small models: all that is done only because a model is small.

`harness.py` shows the model its files, and `replies.py` gets calls out of a model that only continues text. Sessions
choose both in `sessions/assembly/models.py`. The wording here was tuned on the models, so measure any change to it.
"""
