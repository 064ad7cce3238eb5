"""The `login` command, for a channel whose token comes from scanning a QR code."""
