"""One function for each command: the only place where the parts are joined."""
