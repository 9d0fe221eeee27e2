"""The scripts that run in a pane, the code that writes them out, and the reader of their records.

The scripts are the restart loop (loop.sh) and the agents' hooks. None of them needs the daemon.
"""
