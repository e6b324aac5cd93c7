"""Every error that mcpshield raises."""


class ShieldError(Exception):
    """The base of them all."""


class PolicyError(ShieldError):
    """A policy cannot be read or is not valid."""


class PluginError(ShieldError):
    """A plugin cannot be loaded or registered."""


class ServerHeldError(ShieldError):
    """A server may not be started or opened."""


class ApprovalError(ShieldError):
    """A held request does not exist, or cannot be decided that way."""


class SecretError(ShieldError):
    """A stored secret cannot be kept, found or decrypted."""


class UsageError(ShieldError):
    """A command or an operation was given something that it cannot use."""


class CheckError(ShieldError):
    """A message could not be checked, so it is stopped.

    The model is shown `rule` and `cause`, which therefore never quote a server. The message is for a person.
    """

    # What to call the message's subject in logs, if its own name must not be written.
    name: str | None = None

    def __init__(self, rule: str, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}: {detail}" if detail else cause)
        self.rule = rule
        self.cause = cause


class StoreError(CheckError):
    """The store cannot be read or written."""

    def __init__(self, detail: str) -> None:
        super().__init__("store-failed", "the store cannot be used", detail)


class StoppedError(ShieldError):
    """A message was stopped, and that has been recorded. The text is safe to show to the model."""

    def __init__(self, rule: str, request: str, cause: str = "") -> None:
        because = f" ({cause})" if cause else ""
        super().__init__(f"mcpshield: stopped by rule {rule}{because}. Request {request}.")
        self.rule = rule
        self.request = request
