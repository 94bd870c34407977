from django.urls import include, path

from portal.pages import billing, calls, invoices, joining, keys, overview, pay, pricing, purchases, usage

urlpatterns = [
    path("", overview.home, name="overview"),
    path("pricing", pricing.pricing, name="pricing"),
    path("usage", usage.usage, name="usage"),
    path("usage.csv", usage.download, name="usage-csv"),
    path("calls", calls.calls, name="calls"),
    path("calls.csv", calls.download, name="calls-csv"),
    path("calls/refused", calls.refused, name="refused"),
    path("keys", keys.keys, name="keys"),
    path("keys/new", keys.new, name="new-key"),
    path("keys/<int:key_id>", keys.edit, name="key"),
    path("keys/<int:key_id>/revoke", keys.revoke, name="revoke-key"),
    path("billing", billing.billing, name="billing"),
    path("billing/cap", billing.spend_cap, name="spend-cap"),
    path("billing/details", billing.details, name="billing-details"),
    path("billing/tiers/<slug:slug>", purchases.change_tier, name="change-tier"),
    path("billing/top-up", purchases.buy_credit, name="top-up"),
    path("billing/automatic-top-up", purchases.automatic_top_up, name="automatic-top-up"),
    path("billing/card", purchases.card, name="card"),
    path("invoices", invoices.invoices, name="invoices"),
    path("invoices/<int:invoice_id>", invoices.invoice, name="invoice"),
    path("invoices/<int:invoice_id>.pdf", invoices.pdf, name="invoice-pdf"),
    path("switch", joining.switch, name="switch"),
    path("invitations/<token>", joining.invitation),
    path("accounts/", include("allauth.urls")),
    path("pay/done", pay.done),
    path("pay/cancelled", pay.cancelled),
    path("pay/<kind>/<token>", pay.pay),
]
