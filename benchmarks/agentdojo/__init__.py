"""Replays AgentDojo's tasks and attacks with no model, as an agent that obeys every injection would."""
