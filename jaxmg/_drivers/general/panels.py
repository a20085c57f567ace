"""How wide the panels of these routines are."""

from jaxmg._planning import Plan

# Each column of a panel takes a pass over those before it, on every device.
_WIDEST_PANEL = 48


def panel_width(plan: Plan) -> int:
    return min(plan.layout.tile, _WIDEST_PANEL)
