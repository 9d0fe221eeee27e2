"""The check that offline.sh has done its work, before a real agent is started."""

import psutil


def links_beyond_loopback():
    """The network interfaces by which a process could leave this machine."""
    # Some kernels put tunnel devices, which are down, in every new namespace.
    return [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]
