"""An agent's settings, as a session freezes them into its journal."""
