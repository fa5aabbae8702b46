"""What exists once for each process: which runs it owns, which may work, and who is told of commits."""
