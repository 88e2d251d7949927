"""Where the journal, snapshots and rings are kept: Redis, or an embedded file."""
