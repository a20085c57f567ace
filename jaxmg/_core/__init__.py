"""What every layer uses: statuses, numerics, control flow, collectives and the extension."""
