"""`litellm:PROVIDER/NAME`: the providers that have none of our wire formats, through the LiteLLM library."""
