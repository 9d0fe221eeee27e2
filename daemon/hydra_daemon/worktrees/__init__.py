"""A git worktree and a branch for a session or a run."""
