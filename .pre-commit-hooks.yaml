- id: mcpshield-scan
  name: mcpshield scan
  description: Scans MCP client configs, skills and the lock. Starts no server.
  entry: mcpshield scan --if-any
  language: python
  require_serial: true
  files: |
    (?x)(^|/)(
      \.?mcp(_config)?\.json | claude_desktop_config\.json | opencode\.jsonc? | \.codex/config\.toml
      | \.(vscode|gemini)/settings\.json | mcpshield\.lock | SKILL\.md | skills/.+
    )$
