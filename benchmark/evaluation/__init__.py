"""Playing a trained policy, and measuring how it shifts when only the looks change."""
