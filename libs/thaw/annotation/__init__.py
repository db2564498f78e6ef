"""The local page on which people judge item-to-item lists."""

REVIEW_PORT = 8765
REVIEW_VOTES = 3
