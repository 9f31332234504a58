"""The database. Functions here take a connection; their caller owns the transaction."""
