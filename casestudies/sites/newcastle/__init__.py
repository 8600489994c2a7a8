"""Newcastle's HTCondor pool, after Forshaw and McGough."""
