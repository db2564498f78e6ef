"""Local mode: Spark and Ray, each in a process of its own, on loopback."""
