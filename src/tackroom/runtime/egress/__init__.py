"""The egress proxy, through which all of a sandbox's outbound traffic goes, and the secrets that only it holds."""
