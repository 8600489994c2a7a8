"""What a change to a site would do to its waits. See docs/report.md."""
