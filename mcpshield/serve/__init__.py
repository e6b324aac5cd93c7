"""The proxy and the gateway: `Shield.wrap` for clients that cannot import it. Both run on asyncio."""
