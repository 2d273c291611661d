"""Permission policy: deciding from `allow`, `ask` and `deny` rules whether a call or a request may go ahead."""
