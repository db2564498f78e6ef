"""Ray stages. Each is a module with `run(tasks)`: tasks of one stage share its actors."""
