"""The machine: the only code that starts or signals a process."""
