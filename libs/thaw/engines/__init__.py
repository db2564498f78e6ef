"""Spark and Ray, each driven from a process of its own: on loopback, or on a cluster."""
