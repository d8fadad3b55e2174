"""Plain data that every other part uses: options, inputs, outputs and results."""
