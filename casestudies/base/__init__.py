"""What every layer uses: time, files, notes, and text that stays text."""
