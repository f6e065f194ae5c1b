"""One `Backend` record for each target, and the rules that lower operators for it."""
