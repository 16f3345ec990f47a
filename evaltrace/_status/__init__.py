"""`evaltrace status`: what has been proven about a feature, worked out from files."""
