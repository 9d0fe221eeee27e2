"""A pytest plugin for the mutants, where any failing example will do: the smallest takes minutes."""

from hypothesis import Phase, settings

settings.register_profile("no-shrinking", phases=[Phase.generate])
settings.load_profile("no-shrinking")
