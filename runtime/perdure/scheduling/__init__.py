"""What a schedule's row means: when it ticks, what each tick starts, and how the row moves on. No I/O."""
