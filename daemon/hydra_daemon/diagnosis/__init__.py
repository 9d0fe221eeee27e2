"""Says why each life of an agent ended: exits, crash logs, and the advice that follows from them."""
