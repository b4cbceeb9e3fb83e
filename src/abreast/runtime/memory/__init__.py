"""Where arrays' elements are: buffers, the pools behind them, and making room on a device."""
