"""Authentication and authorisation: principals, roles, tokens, SSO and the server's key."""
