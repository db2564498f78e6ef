"""What follows from the order of each user's events: splits, histories, sales and samples."""
