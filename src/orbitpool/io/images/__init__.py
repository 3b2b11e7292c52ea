"""Reading image files and arrays into one form."""
