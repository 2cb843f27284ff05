"""Commands: parse and print. Heavy imports happen inside the command that needs them."""
