"""What every other package shares: settings, cancellation, threads, the timer, child processes, disk and limits."""
