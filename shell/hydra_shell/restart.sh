# shellcheck shell=bash
# Unused. A daemon of version 0.1, whose package was replaced under it, still copies this file at a launch.
