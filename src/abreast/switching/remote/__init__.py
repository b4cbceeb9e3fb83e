"""The control interface: JSON lines on a Unix socket. docs/switching.md has the protocol."""
