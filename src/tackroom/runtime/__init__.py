"""What an agent's processes can touch: sandboxes, workspaces and change requests."""
