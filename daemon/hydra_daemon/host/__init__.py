"""The machine that Hydra runs on: tmux, processes, commands, file watches and the login service."""
