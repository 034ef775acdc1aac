"""A task's record, and the rules for its reports, attempts, removal and restoration."""
