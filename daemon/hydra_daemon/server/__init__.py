"""The sockets, and the control commands behind them."""
