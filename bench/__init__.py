"""`make bench`: Hydra beside supervisord, pm2 and runit. docs/benchmarks.md has the method."""
