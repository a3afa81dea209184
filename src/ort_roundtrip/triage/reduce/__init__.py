"""Cut a user's failing model down to one that can go on a public tracker."""
