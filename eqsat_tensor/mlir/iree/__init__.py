"""What IREE needs beyond MLIR's own dialects."""
