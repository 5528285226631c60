"""Records what the server showed, and what advertisers accepted and rejected, as the `feedback` table."""
