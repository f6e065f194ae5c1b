"""The graph builder that lowerings and rewrite rules call."""
