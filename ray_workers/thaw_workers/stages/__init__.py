"""One module for each kind of task that runs on Ray. They do the table I/O."""
