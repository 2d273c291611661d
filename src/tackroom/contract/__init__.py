"""The contract: the guardrails that an agent's result must pass. The application sets them, never the model."""
