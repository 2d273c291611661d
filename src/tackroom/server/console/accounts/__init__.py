"""The pages about accounts: signing in, one's own sign-ins and tokens, and people with their roles."""
