"""`make bench`: Hydra beside supervisord, pm2 and runit. docs/contributing/benchmarks.md has the method."""
