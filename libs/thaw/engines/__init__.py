"""Start Spark and Ray, each in a driver process of its own, on loopback or on a cluster."""
