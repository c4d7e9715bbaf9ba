"""The flags and help of each command. A command imports its slow modules only when it runs."""
