"""`thaw forget`: removing users from every file of an output folder."""
