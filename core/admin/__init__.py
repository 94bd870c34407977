from core.admin import audit_log, notices, users

__all__ = ["audit_log", "notices", "users"]
