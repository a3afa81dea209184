"""One module for each command's job."""
