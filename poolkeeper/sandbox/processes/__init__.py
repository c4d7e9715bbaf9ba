"""Starting and stopping local processes, so that none outlives the sandbox."""
