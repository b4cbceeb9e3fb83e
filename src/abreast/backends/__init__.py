"""The devices. Each turns a `Kernel` into something that it can launch, and knows only the IR."""
