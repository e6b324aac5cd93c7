"""Where pins, the queue and the audit trail are kept."""
