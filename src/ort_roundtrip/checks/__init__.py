"""Functions of a record that say what is wrong with it: its outputs, its files and its costs."""
