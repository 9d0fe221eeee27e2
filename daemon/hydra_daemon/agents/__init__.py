"""Launch profiles: how each kind of agent is started, resumed and observed."""
