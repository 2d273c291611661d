"""From a manifest and a user's overrides to an agent's settings: loading, linting, trust and narrowing."""
