from mcpshield.cli import main

main()
