"""See what the compiler does with a program."""
