"""Git on the host: the user's project and remote, the snapshot store, and publishing a change to a branch."""
