"""Results as documents for scripts, and as tables and pages for people."""
