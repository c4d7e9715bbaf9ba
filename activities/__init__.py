"""Every effect, and the clients behind them."""
