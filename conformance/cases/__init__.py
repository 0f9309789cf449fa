"""What is to be checked: an operation, its cases, and what the user has declared."""
