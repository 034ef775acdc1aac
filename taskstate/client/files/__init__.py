"""The methods of a store or a task for files, and the transfers behind them."""
