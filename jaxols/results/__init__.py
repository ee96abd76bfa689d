"""What comes back: fits, their tables, summaries and plots."""
