"""What every layer uses: JSON values, durations and the clock."""
