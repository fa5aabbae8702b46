"""What exists once for each run that is being worked on: its actor, and the tasks that the actor starts."""
