"""Makes third-party MCP servers safe to use, from inside the client."""
