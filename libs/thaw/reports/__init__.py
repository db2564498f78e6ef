"""The two HTML reports: of a backtest, and of agreement with people's judgments."""
