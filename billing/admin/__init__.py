from billing.admin import invoices, ledger, parties, reports, stripe, tier_changes

__all__ = ["invoices", "ledger", "parties", "reports", "stripe", "tier_changes"]
