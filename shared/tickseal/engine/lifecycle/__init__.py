"""How runs come to exist: publishing, starting, schedules, concurrency keys and redrives."""
