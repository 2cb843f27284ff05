"""Detection metrics (AP, precision, recall) under each scoring protocol."""
