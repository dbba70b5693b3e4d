"""Small requests with extreme shapes, counts and names, and what they cost a server."""
