from .profile import finalize, scope, start

__all__ = ["finalize", "scope", "start"]
