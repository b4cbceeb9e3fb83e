"""The intermediate representation: typed scalar SSA with structured control flow."""
